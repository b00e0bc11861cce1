//! Writes an adopted volume's PersistentVolume, and removes the old driver's own resource.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{CSIPersistentVolumeSource, PersistentVolumeSpec};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, ObjectMeta},
};
use serde_json::json;

use super::{layout::Layout, plan::Plan, storage::adopted_record};
use crate::{
    controller::{
        error::Result,
        operations::{
            persistent_volume::{self, PROVISIONED_BY},
            wait::{unless_there, until},
        },
    },
    kube::{
        api::{call, delete_exactly, patch_exactly},
        persistent_volume::{affinity, save},
    },
    model::{DRIVER_NAME, error::ModelError, record::placement::Storage},
    store::Store,
};

pub async fn save_new_volume(client: &Client, store: &dyn Store, plan: &Plan) -> Result<()> {
    let ObjectMeta { name, labels, .. } = plan.original.metadata.clone();
    let old = plan.original.spec.clone().unwrap_or_default();
    let read_only = old.nfs.as_ref().and_then(|nfs| nfs.read_only).or(old.csi.as_ref().and_then(|csi| csi.read_only));
    let mut spec = PersistentVolumeSpec { nfs: None, node_affinity: None, volume_attributes_class_name: None, ..old };
    let source = match (&plan.layout, plan.journal.spec.mount_only) {
        (Layout::Path(attributes), _) => mounted(plan, attributes.clone()),
        (Layout::Directory(directory), true) => mounted(plan, Storage::Nfs(directory.clone()).context()),
        _ => {
            let record =
                adopted_record(store, plan).await?.ok_or_else(|| ModelError::NoSuchVolume(plan.original.name_any()))?;
            spec.node_affinity = affinity(&record);
            persistent_volume::source(&record)
        }
    };
    spec.csi = Some(CSIPersistentVolumeSource { read_only, ..source });
    if plan.journal.spec.mount_only {
        spec.persistent_volume_reclaim_policy = Some("Retain".into());
    }
    let annotations = Some([(PROVISIONED_BY.into(), DRIVER_NAME.into())].into());
    let metadata = ObjectMeta { name, labels, annotations, ..ObjectMeta::default() };
    unless_there(save(client, metadata, spec).await)
}

/// The source of a PersistentVolume that has no record, and that Cistern only mounts.
fn mounted(plan: &Plan, attributes: BTreeMap<String, String>) -> CSIPersistentVolumeSource {
    CSIPersistentVolumeSource {
        driver: DRIVER_NAME.into(),
        volume_handle: format!("adopted-{}", plan.claim.uid),
        volume_attributes: Some(attributes),
        ..CSIPersistentVolumeSource::default()
    }
}

/// Deletes the old driver's resource. The data is safe: the LV no longer has the name that the old driver would remove,
/// and without the finalizer that driver does not try.
pub async fn remove_old_resource(client: &Client, resource: &ApiResource, name: &str) -> Result<()> {
    let named = &ListParams::default().fields(&format!("metadata.name={name}"));
    until(&format!("{} {name} to go", resource.kind), || async move {
        let all = Api::<DynamicObject>::all_with(client.clone(), resource);
        let found = call("list", &resource.plural, async {
            match all.list(named).await {
                // The old driver has been removed, with its definitions.
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
                listed => listed.map(|list| list.items),
            }
        });
        let Some(object) = found.await?.pop() else { return Ok(true) };
        let api =
            object.namespace().map_or(all, |namespace| Api::namespaced_with(client.clone(), &namespace, resource));
        let annotations = json!({format!("{}/pendingdeletion", resource.group): "true"});
        let disarm = json!({"metadata": {"finalizers": null, "annotations": annotations}});
        patch_exactly(&resource.kind, &api, &object, disarm).await?;
        delete_exactly(&resource.kind, &api, &object, None).await?;
        Ok(false)
    })
    .await
}
