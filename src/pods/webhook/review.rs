//! Answers one admission request: looks up the shared volumes that the pod names, and patches or rejects the pod.

use futures::future::try_join_all;
use json_patch::Patch;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client,
    core::admission::{AdmissionRequest, AdmissionResponse},
};

use super::inject;
use crate::{
    kube::{
        crds::shared_volumes::Scope,
        shared_volume::{self, SharedVolume},
    },
    model::{error::ModelError, names::is_plain_name},
    pods::error::Result,
};

pub async fn answer(client: &Client, request: &AdmissionRequest<Pod>) -> AdmissionResponse {
    let response = AdmissionResponse::from(request);
    let Some(pod) = &request.object else { return response };
    match patch_for(client, request.namespace.as_deref().unwrap_or_default(), pod).await {
        Ok(patch) if patch.0.is_empty() => response,
        Ok(patch) => response.clone().with_patch(patch).unwrap_or_else(|error| response.deny(error)),
        Err(error) => response.deny(error),
    }
}

async fn patch_for(client: &Client, namespace: &str, pod: &Pod) -> Result<Patch> {
    let reads = inject::wanted(pod)?.into_iter().map(|(scope, name)| usable_volume(client, scope, namespace, name));
    let volumes = try_join_all(reads).await?;
    Ok(inject::patch(pod, &volumes)?)
}

/// Reads a shared volume, and fails unless a new pod in `namespace` may mount it.
async fn usable_volume(client: &Client, scope: Scope, namespace: &str, name: &str) -> Result<SharedVolume> {
    if !is_plain_name(namespace, 63) {
        return Err(ModelError::Missing("the pod's namespace").into());
    }
    let object = shared_volume::object(client, (scope == Scope::Namespaced).then_some(namespace), name);
    let problem = match object.get().await?.as_ref().map(SharedVolume::parse).transpose()? {
        None => "it does not exist".into(),
        Some(volume) if !volume.admits(namespace) => format!("its allowedNamespaces do not include {namespace}"),
        Some(volume) if volume.is_terminating() => "it is being deleted".into(),
        Some(volume) => return Ok(volume),
    };
    Err(ModelError::invalid(object, problem).into())
}
