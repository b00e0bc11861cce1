//! Creates the objects of a restore, and removes those that were only its way in.

use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, api::DynamicObject};
use serde_json::json;

use super::claim::Restore;
use crate::{
    admin::{
        error::Result,
        wait::{unless_there, until},
    },
    kube::{
        claims::SELECTED_NODE,
        error::ApiError,
        object::{Object, ObjectKind},
        snapshots::{GROUP, snapshot_content_resource, snapshot_resource},
    },
    model::{DRIVER_NAME, capability::Content},
};

/// Can be repeated. The claim comes last, so that one which exists has had the others.
pub async fn create(client: &Client, restore: &Restore) -> Result<()> {
    let Restore { backup, claim, class, node, saved, .. } = restore;
    let mut annotations = saved.annotations.clone();
    annotations.extend(node.clone().map(|node| (SELECTED_NODE.into(), node)));
    if let Some(existing) = restore.claim_object(client).get().await? {
        // The provisioner takes the node off a claim that did not fit there.
        let is_pending = existing.spec.is_some_and(|spec| spec.volume_name.is_none());
        if is_pending
            && node.is_some()
            && existing.metadata.annotations.iter().all(|all| !all.contains_key(SELECTED_NODE))
        {
            let patch = json!({"metadata": {"annotations": {SELECTED_NODE: node}}});
            restore.claim_object(client).patch(&existing.metadata, patch).await?;
        }
        return Ok(());
    }
    // What an earlier run has left may be bound to a VolumeSnapshot that has gone since.
    remove_source(client, restore).await?;
    let (name, namespace) = (restore.source_name(), Object::<Namespace>::global(client, &claim.namespace));
    if namespace.get().await?.is_none() {
        unless_there(namespace.create(Namespace::default()).await)?;
    }
    let (snapshot, content) = source_of(client, restore);
    let mode = if backup.description.content == Some(Content::Block) { "Block" } else { "Filesystem" };
    let spec = json!({
        "driver": DRIVER_NAME,
        "deletionPolicy": "Retain",
        "source": {"snapshotHandle": backup.id},
        "sourceVolumeMode": mode,
        "volumeSnapshotRef": {"namespace": claim.namespace, "name": name},
    });
    content.apply_json(json!({"spec": spec})).await?;
    snapshot.apply_json(json!({"spec": {"source": {"volumeSnapshotContentName": name}}})).await?;
    let modes = if saved.access_modes.is_empty() { json!(["ReadWriteOnce"]) } else { json!(saved.access_modes) };
    let spec = json!({
        "accessModes": modes,
        "resources": {"requests": {"storage": backup.size.0.max(1).to_string()}},
        "storageClassName": class,
        "volumeMode": mode,
        "dataSource": {"apiGroup": GROUP, "kind": "VolumeSnapshot", "name": name},
    });
    let manifest = json!({"metadata": {"labels": saved.labels, "annotations": annotations}, "spec": spec});
    let manifest = serde_json::from_value(manifest).map_err(|error| ApiError::unreadable("the claim", error))?;
    restore.claim_object(client).create(manifest).await?;
    Ok(())
}

/// Removes the VolumeSnapshot and its content, which retains the backup.
pub async fn remove_source(client: &Client, restore: &Restore) -> Result<()> {
    let (snapshot, content) = source_of(client, restore);
    remove(&snapshot).await?;
    remove(&content).await
}

pub fn source_of(client: &Client, restore: &Restore) -> (Object<DynamicObject>, Object<DynamicObject>) {
    let snapshot = Object::dynamic(client, snapshot_resource(), Some(&restore.claim.namespace), restore.source_name());
    (snapshot, Object::dynamic(client, snapshot_content_resource(), None, restore.source_name()))
}

async fn remove<K: ObjectKind>(object: &Object<K>) -> Result<()> {
    until(&format!("{object} to go"), async || match object.get().await? {
        Some(found) => Ok(object.delete(found.meta()).await?),
        None => Ok(true),
    })
    .await
}
