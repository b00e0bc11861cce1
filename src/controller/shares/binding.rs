//! A static binding: a PersistentVolume and a claim, bound to each other, through which pods reach storage that
//! something else owns. The PersistentVolume is retained, so deleting either of the two deletes no data.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{
        CSIPersistentVolumeSource, ObjectReference, PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec,
        PersistentVolumeSpec, SecretReference, VolumeResourceRequirements,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{Client, api::ObjectMeta};
use serde_json::json;

use super::cluster::{Cluster, remove, remove_as_read};
use crate::{
    controller::error::Result,
    kube::object::{Object, label},
    model::{DRIVER_NAME, error::ModelError, mount_options::MountOptions, size::Bytes},
};

pub struct StaticBinding {
    pub volume: Object<PersistentVolume>,
    pub claim: Object<PersistentVolumeClaim>,
    /// The claim's namespace.
    namespace: String,
}

/// The storage that a static binding leads to.
#[derive(Clone)]
pub struct Destination {
    /// The CSI volume handle; the PersistentVolume's name if absent.
    pub handle: Option<String>,
    pub attributes: BTreeMap<String, String>,
    pub options: MountOptions,
    pub access_mode: &'static str,
    pub size: Bytes,
    /// For an encrypted volume, the Secrets for staging and for publishing.
    pub secrets: [Option<SecretReference>; 2],
}

impl StaticBinding {
    pub fn new(client: &Client, volume: &str, namespace: &str, claim: &str) -> Self {
        Self {
            volume: Object::global(client, volume),
            claim: Object::namespaced(client, namespace, claim),
            namespace: namespace.into(),
        }
    }

    /// Returns the binding in Cistern's namespace whose PersistentVolume and claim are both called `name`.
    pub fn own(cluster: &Cluster, name: &str) -> Self {
        Self::new(&cluster.client, name, &cluster.namespace, name)
    }

    /// Makes both objects exist, with `metadata`, and returns the PersistentVolume.
    pub async fn ensure(&self, metadata: ObjectMeta, to: &Destination) -> Result<PersistentVolume> {
        let volume = self.volume.apply(self.volume_manifest(metadata.clone(), to)).await?;
        let claim = self.claim.get().await?;
        if claim.as_ref().is_some_and(|claim| !self.is_own(claim)) {
            return Err(ModelError::not_ours(&self.claim, "Cistern did not make it; delete it").into());
        }
        // A PersistentVolume remembers the UID of a deleted claim, and would refuse the next claim of that name.
        let bound_to = claim_ref(&volume).and_then(|bound| bound.uid.as_ref());
        if bound_to.is_some() && bound_to != claim.as_ref().and_then(|claim| claim.metadata.uid.as_ref()) {
            let unbind = json!({"spec": {"claimRef": {"uid": null, "resourceVersion": null}}});
            self.volume.patch(&volume.metadata, unbind).await?;
        }
        if let Some(claim) = claim {
            let mut labels = metadata.labels.iter().flatten();
            if labels.any(|(key, value)| label(&claim.metadata, key) != Some(value)) {
                self.claim.patch(&claim.metadata, json!({"metadata": {"labels": metadata.labels}})).await?;
            }
        } else {
            let spec = PersistentVolumeClaimSpec {
                storage_class_name: Some(String::new()),
                volume_name: Some(self.volume.name.clone()),
                ..claim_spec(to.access_mode, Some(storage(to.size)))
            };
            self.claim.create(PersistentVolumeClaim { metadata, spec: Some(spec), status: None }).await?;
        }
        Ok(volume)
    }

    /// Deletes both objects. The PersistentVolume goes last, since the claim is found through it.
    pub async fn remove(&self) -> Result<()> {
        if let Some(claim) = self.claim.get().await?.filter(|claim| self.is_own(claim)) {
            remove_as_read(&self.claim, &claim.metadata).await?;
        }
        remove(&self.volume).await
    }

    fn is_own(&self, claim: &PersistentVolumeClaim) -> bool {
        volume_name(claim) == Some(&self.volume.name)
    }

    fn volume_manifest(&self, metadata: ObjectMeta, to: &Destination) -> PersistentVolume {
        let [node_stage_secret_ref, node_publish_secret_ref] = to.secrets.clone();
        let spec = PersistentVolumeSpec {
            access_modes: Some(vec![to.access_mode.into()]),
            capacity: Some(storage(to.size)),
            claim_ref: Some(ObjectReference {
                namespace: Some(self.namespace.clone()),
                name: Some(self.claim.name.clone()),
                ..ObjectReference::default()
            }),
            csi: Some(CSIPersistentVolumeSource {
                driver: DRIVER_NAME.into(),
                volume_handle: to.handle.as_ref().unwrap_or(&self.volume.name).clone(),
                volume_attributes: Some(to.attributes.clone()),
                node_stage_secret_ref,
                node_publish_secret_ref,
                ..CSIPersistentVolumeSource::default()
            }),
            mount_options: Some(to.options.iter().map(String::from).collect()),
            persistent_volume_reclaim_policy: Some("Retain".into()),
            ..PersistentVolumeSpec::default()
        };
        PersistentVolume { metadata, spec: Some(spec), status: None }
    }
}

/// Returns `size` as a capacity, or as a claim's requests.
pub fn storage(size: Bytes) -> BTreeMap<String, Quantity> {
    [("storage".into(), Quantity(size.0.to_string()))].into()
}

pub fn claim_spec(access_mode: &str, requests: Option<BTreeMap<String, Quantity>>) -> PersistentVolumeClaimSpec {
    PersistentVolumeClaimSpec {
        access_modes: Some(vec![access_mode.into()]),
        resources: Some(VolumeResourceRequirements { requests, limits: None }),
        ..PersistentVolumeClaimSpec::default()
    }
}

pub fn claim_ref(volume: &PersistentVolume) -> Option<&ObjectReference> {
    volume.spec.as_ref()?.claim_ref.as_ref()
}

pub fn volume_name(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref()
}
