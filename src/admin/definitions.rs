//! Finds and brings back custom resource definitions that were deleted, or that are stuck on their way out.

use std::{collections::HashMap, sync::Mutex};

use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, PostParams},
};

use super::error::Result;
use crate::{
    controller::operations::wait::{unless_there, until},
    kube::{
        api::{call, list_all, set_finalizer, unless_gone},
        crds::{self, shared_volumes::Scope},
        error::ApiError,
        finalizers::{NODE_FINALIZER, RECORD_FINALIZER},
    },
    work::tasks::locked,
};

/// Returns those of Cistern's CRDs that are missing or being deleted, as they should be.
pub async fn damaged_definitions(client: &Client) -> Result<Vec<CustomResourceDefinition>> {
    let mut damaged = Vec::new();
    for wanted in crds::all().map_err(|error| ApiError::unreadable("Cistern's own CRDs", error))? {
        if read(client, &wanted).await?.is_none_or(|found| found.metadata.deletion_timestamp.is_some()) {
            damaged.push(wanted);
        }
    }
    Ok(damaged)
}

/// Returns the names of Cistern's resources that the cluster does not serve. That takes no right to read CRDs.
pub async fn missing_definitions(client: &Client) -> Result<Vec<String>> {
    let wanted = crds::all().map_err(|error| ApiError::unreadable("Cistern's own CRDs", error))?;
    let Some(version) = wanted.first().map(|first| format!("{}/{}", first.spec.group, crds::VERSION)) else {
        return Ok(Vec::new());
    };
    let served = call("list", "Cistern's resources", client.list_api_group_resources(&version)).await?.resources;
    let shared = Scope::ALL.map(|scope| scope.resource().plural);
    let plurals = wanted.into_iter().map(|definition| definition.spec.names.plural).chain(shared);
    Ok(plurals.filter(|plural| served.iter().all(|resource| resource.name != *plural)).collect())
}

pub async fn restore_definitions(client: &Client, damaged: &[CustomResourceDefinition]) -> Result<()> {
    try_join_all(damaged.iter().map(|definition| restore_definition(client, definition))).await.map(drop)
}

/// Creates the CRD again. The deletion of a CRD cannot be undone, and waits for the records' finalizers, so the records
/// are released and written anew. If this is cut short in between, they are rebuilt from the storage like any that are
/// lost.
async fn restore_definition(client: &Client, wanted: &CustomResourceDefinition) -> Result<()> {
    let (name, spec, params) = (wanted.name_any(), &wanted.spec, PostParams::default());
    let kind = GroupVersionKind::gvk(&spec.group, crds::VERSION, &spec.names.kind);
    let api =
        Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk_with_plural(&kind, &spec.names.plural));
    let records = Mutex::new(HashMap::new());
    until(&format!("{name} to go; has anything else a finalizer on its objects?"), async || {
        // Something else may have made the CRD anew meanwhile, and then its objects are live.
        if read(client, wanted).await?.is_none_or(|found| found.metadata.deletion_timestamp.is_none()) {
            return Ok(true);
        }
        let objects = list_all(&name, &api, None).await.unwrap_or_default();
        for object in objects.into_iter().filter(|object| object.metadata.deletion_timestamp.is_some()) {
            if object.finalizers().iter().any(|finalizer| finalizer == RECORD_FINALIZER) {
                locked(&records).insert(object.name_any(), object.clone());
            }
            for finalizer in [RECORD_FINALIZER, NODE_FINALIZER] {
                set_finalizer(&name, &api, &object, finalizer, false).await?;
            }
        }
        Ok(false)
    })
    .await?;
    unless_there(call("create", &name, Api::all(client.clone()).create(&params, wanted)).await)?;
    until(&format!("{name} to be served"), async || Ok(list_all(&name, &api, None).await.is_ok())).await?;
    let records = std::mem::take(&mut *locked(&records));
    for record in records.into_values() {
        let ObjectMeta { name, labels, finalizers, .. } = record.metadata;
        let record =
            DynamicObject { metadata: ObjectMeta { name, labels, finalizers, ..ObjectMeta::default() }, ..record };
        unless_there(call("create record", record.name_any(), api.create(&params, &record)).await)?;
    }
    Ok(())
}

async fn read(
    client: &Client,
    wanted: &CustomResourceDefinition,
) -> Result<Option<CustomResourceDefinition>, ApiError> {
    let name = wanted.name_any();
    call("read", &name, unless_gone(Api::all(client.clone()).get(&name))).await
}
