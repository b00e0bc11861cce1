//! Lets a schedule forget its old backups, although their class retains them when anything else deletes them.

use kube::{Client, ResourceExt, api::DynamicObject};
use serde_json::json;

use crate::{
    controller::error::Result,
    kube::{
        api::{call, patch_exactly, unless_gone},
        object::dynamic_api,
        snapshots::{is_backup_class, snapshot_class_resource, snapshot_content_resource},
    },
    model::backup::id::BackupId,
};

/// Prepares a scheduled snapshot for its deletion: a backup's content gets the policy Delete. Returns false for a good
/// backup that was made after `kept_since`, so that a tenant cannot push it out with snapshots that only look scheduled.
pub async fn let_backup_go(client: &Client, snapshot: &DynamicObject, kept_since: i64) -> Result<bool> {
    let Some(name) = snapshot.data["status"]["boundVolumeSnapshotContentName"].as_str() else { return Ok(true) };
    let api = dynamic_api(client, &snapshot_content_resource(), None);
    let Some(content) = call("read VolumeSnapshotContent", name, unless_gone(api.get(name))).await? else {
        return Ok(true);
    };
    let (spec, status) = (&content.data["spec"], &content.data["status"]);
    let is_taken_for_it = spec["volumeSnapshotRef"]["uid"].as_str() == snapshot.uid().as_deref()
        && spec["source"]["volumeHandle"].is_string();
    let is_backup = match (status["snapshotHandle"].as_str(), spec["volumeSnapshotClassName"].as_str()) {
        (Some(handle), _) => BackupId::parse(handle).is_some(),
        (None, Some(class)) => {
            let classes = dynamic_api(client, &snapshot_class_resource(), None);
            call("read VolumeSnapshotClass", class, unless_gone(classes.get(class)))
                .await?
                .as_ref()
                .is_some_and(is_backup_class)
        }
        (None, None) => false,
    };
    if !is_taken_for_it || !is_backup || spec["deletionPolicy"] == "Delete" {
        return Ok(true);
    }
    if status["readyToUse"] == true && content.creation_timestamp().is_none_or(|time| time.0.as_second() >= kept_since)
    {
        return Ok(false);
    }
    patch_exactly("VolumeSnapshotContent", &api, &content, json!({"spec": {"deletionPolicy": "Delete"}})).await?;
    Ok(true)
}
