//! Creates the objects of a restore, and removes those that were only its way in.

use k8s_openapi::api::core::v1::Namespace;
use kube::{Client, ResourceExt, api::DynamicObject};
use serde_json::json;

use super::claim::Restore;
use crate::{
    controller::{
        error::Result,
        operations::wait::{unless_there, until},
    },
    kube::{
        claims::SELECTED_NODE,
        error::ApiError,
        object::{Object, is_terminating},
        snapshots::{GROUP, snapshot_content_resource, snapshot_resource},
    },
    model::{DRIVER_NAME, capability::Content},
};

/// The provisioner puts this on a snapshot for each try, even for a stray one after the claim is bound. If it then loses
/// a race to take it off, it looks again only after five minutes.
const SOURCE_FINALIZER: &str = "provisioner.storage.kubernetes.io/volumesnapshot-as-source-protection";

/// Can be repeated, also after a failure whose cause has been mended.
pub async fn create(client: &Client, restore: &Restore) -> Result<()> {
    let Restore { backup, claim, class, node, saved, .. } = restore;
    let existing = restore.claim_object(client).get().await?;
    if existing.as_ref().is_some_and(|found| found.spec.as_ref().is_some_and(|spec| spec.volume_name.is_some())) {
        return Ok(());
    }
    let namespace = Object::<Namespace>::global(client, &claim.namespace);
    if namespace.get().await?.is_none() {
        unless_there(namespace.create(Namespace::default()).await)?;
    }
    let mode = if backup.description.content == Some(Content::Block) { "Block" } else { "Filesystem" };
    create_source(client, restore, mode).await?;
    let mut annotations = saved.annotations.clone();
    annotations.extend(node.clone().map(|node| (SELECTED_NODE.into(), node)));
    if existing.is_some() {
        // The provisioner takes the node off a claim that did not fit there.
        return until(&format!("claim {claim} to take its node"), async || {
            let Some(found) = restore.claim_object(client).get().await? else { return Ok(true) };
            restore
                .claim_object(client)
                .patch(&found.metadata, json!({"metadata": {"annotations": {SELECTED_NODE: node}}}))
                .await?;
            Ok(true)
        })
        .await;
    }
    let modes = if saved.access_modes.is_empty() { json!(["ReadWriteOnce"]) } else { json!(saved.access_modes) };
    let spec = json!({
        "accessModes": modes,
        "resources": {"requests": {"storage": backup.size.0.max(1).to_string()}},
        "storageClassName": class,
        "volumeMode": mode,
        "dataSource": {"apiGroup": GROUP, "kind": "VolumeSnapshot", "name": restore.source_name()},
    });
    let manifest = json!({"metadata": {"labels": saved.labels, "annotations": annotations}, "spec": spec});
    let manifest = serde_json::from_value(manifest).map_err(|error| ApiError::unreadable("the claim", error))?;
    restore.claim_object(client).create(manifest).await?;
    Ok(())
}

async fn create_source(client: &Client, restore: &Restore, mode: &str) -> Result<()> {
    let ((snapshot, content), name) = (source_of(client, restore), restore.source_name());
    if snapshot.get().await?.is_none_or(|found| is_terminating(&found.metadata)) {
        // A content that an earlier run has left may be bound to a VolumeSnapshot that has gone.
        remove_source(client, restore).await?;
    }
    let spec = json!({
        "driver": DRIVER_NAME,
        "deletionPolicy": "Retain",
        "source": {"snapshotHandle": restore.backup.id},
        "sourceVolumeMode": mode,
        "volumeSnapshotRef": {"namespace": restore.claim.namespace, "name": name},
    });
    unless_there(
        content.create(DynamicObject::new(&name, &snapshot_content_resource()).data(json!({"spec": spec}))).await,
    )?;
    let spec = json!({"source": {"volumeSnapshotContentName": name}});
    unless_there(snapshot.create(DynamicObject::new(&name, &snapshot_resource()).data(json!({"spec": spec}))).await)
}

/// Removes the VolumeSnapshot and its content, which retains the backup.
pub async fn remove_source(client: &Client, restore: &Restore) -> Result<()> {
    let (snapshot, content) = source_of(client, restore);
    for object in [snapshot, content] {
        let is_gone = async || {
            let Some(found) = object.get().await? else { return Ok(true) };
            let (left, others): (Vec<_>, Vec<_>) = found.finalizers().iter().partition(|it| *it == SOURCE_FINALIZER);
            if is_terminating(&found.metadata) && !left.is_empty() {
                object.patch(&found.metadata, json!({"metadata": {"finalizers": others}})).await?;
            }
            Ok(object.delete(&found.metadata).await?)
        };
        until(&format!("{object} to go"), is_gone).await?;
    }
    Ok(())
}

pub fn source_of(client: &Client, restore: &Restore) -> (Object<DynamicObject>, Object<DynamicObject>) {
    let snapshot = Object::dynamic(client, snapshot_resource(), Some(&restore.claim.namespace), restore.source_name());
    (snapshot, Object::dynamic(client, snapshot_content_resource(), None, restore.source_name()))
}
