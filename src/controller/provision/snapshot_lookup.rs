//! GetSnapshot, ListSnapshots and DeleteSnapshot, for local snapshots and backups alike.

use super::{
    Provisioner,
    delete::delete_record,
    query::{find_snapshot, is_taken},
};
use crate::{
    controller::error::Result,
    model::{backup::id::BackupId, error::ModelError, id::VolumeId, record::Record},
    store::Selection,
};

/// Returns a user's snapshot that has been taken, or fails with `NoSuchSnapshot`.
pub async fn get_snapshot(provisioner: &Provisioner, snapshot: &str) -> Result<Record> {
    find(provisioner, snapshot).await?.ok_or_else(|| ModelError::NoSuchSnapshot(snapshot.into()).into())
}

async fn find(provisioner: &Provisioner, snapshot: &str) -> Result<Option<Record>> {
    match BackupId::parse(snapshot) {
        Some(backup) => provisioner.backups.get(&backup).await,
        None => Ok(find_snapshot(&*provisioner.store, snapshot)
            .await?
            .filter(|found| is_taken(found) && found.upload().is_none())),
    }
}

/// Returns users' snapshots in order of id. An empty `snapshot` or `source` matches all.
pub async fn list_snapshots(provisioner: &Provisioner, snapshot: &str, source: &str) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    if snapshot.is_empty() {
        // Records are read first: a backup is in its bucket before its record goes.
        let local = provisioner.store.list(Selection::Snapshots).await?;
        records.extend(provisioner.backups.list().await?);
        records.extend(local.into_iter().filter(|record| is_taken(record) && !record.is_uploaded()));
    } else {
        records.extend(find(provisioner, snapshot).await?);
    }
    records.retain(|record| source.is_empty() || record.identity.source == VolumeId::parse(source));
    records.sort_by(|a, b| a.id().cmp(b.id()));
    records.dedup_by(|a, b| a.id() == b.id());
    Ok(records)
}

/// A member of a group's backup can be deleted alone: `cistern restore` gives each a VolumeSnapshot of its own.
pub async fn delete_snapshot(provisioner: &Provisioner, snapshot: &str) -> Result<()> {
    if let Some(backup) = BackupId::parse(snapshot) {
        return provisioner.backups.delete(&backup).await;
    }
    let store = &*provisioner.store;
    let Some(record) = find_snapshot(store, snapshot).await? else { return Ok(()) };
    if let Some(group) = &record.identity.group {
        return Err(ModelError::invalid(
            "snapshot_id",
            format!("it is part of group snapshot {}; delete that instead", group.id),
        )
        .into());
    }
    delete_record(store, record.id()).await
}
