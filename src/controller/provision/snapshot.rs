//! CreateSnapshot. A snapshot is a record whose `source` is its volume, and a backup is one that has an `upload`.

use std::time::Duration;

use super::{
    Provisioner,
    limits::insert_within_limits,
    query::{get_volume, get_whole},
    records::{exists_on_other_back_end, snapshot_record},
    upload::order_upload,
    watch::Watch,
};
use crate::{
    controller::error::{ControllerError, Result},
    model::{
        error::ModelError,
        handle::Handle,
        id::{RecordKey, VolumeId},
        parameters::{ALLOW_INCONSISTENT, Parameters},
        record::Record,
    },
};

/// How long the first call waits for a taken snapshot to be ready. For a small copy, that saves the caller a round of
/// polling.
const READY_GRACE: Duration = Duration::from_secs(5);

pub async fn create_snapshot(
    provisioner: &Provisioner,
    name: &str,
    source: &str,
    class: &Parameters,
) -> Result<Record> {
    let (allow_inconsistent, target) = (class.flag(ALLOW_INCONSISTENT)?, class.backup_target()?);
    if matches!(Handle::parse(source), Handle::Granted { .. }) {
        return Err(ModelError::wrong_use(
            source,
            "it is another claim's volume, and only that claim can have snapshots",
        )
        .into());
    }
    let missing = || ModelError::NoSuchVolume(source.into());
    let kind = VolumeId::parse(source).ok_or_else(missing)?.key().kind.for_snapshots();
    let key = RecordKey::for_request(kind, name, None);
    let store = &*provisioner.store;
    let watch = Watch::start(store, &key);
    let record = match (store.get(&key).await?.filter(|record| !record.is_leaving_for_bucket()), target) {
        (Some(record), _) => record,
        (None, _) if exists_on_other_back_end(store, &key) => return Err(name_in_use(name, "another source")),
        (None, target) => {
            let draft = async {
                let volume = get_whole(store, source).await?;
                let mut record = snapshot_record(store.nodes(), &provisioner.nfs, key.clone(), name, &volume, None)?;
                record.identity.settings.allow_inconsistent = allow_inconsistent && !kind.is_local();
                order_upload(provisioner, &mut record, &volume, target).await.map(|()| record)
            };
            let draft = draft.await;
            // The backup of an earlier call counts even if its volume has gone since.
            if let Some(backup) = made_before(provisioner, target, vec![key]).await?.pop().flatten() {
                backup
            } else {
                Box::pin(insert_within_limits(provisioner, draft?)).await?
            }
        }
    };
    check_target(&record, target)?;
    if record.identity.source.as_ref().is_none_or(|id| id.to_string() != source) {
        return Err(name_in_use(name, "another source"));
    }
    until_taken(watch, record).await
}

/// Takes the snapshot `id` of a volume that its caller keeps from pods, and returns once it is ready.
pub async fn snapshot_as(provisioner: &Provisioner, id: &VolumeId, name: &str, volume: &VolumeId) -> Result<()> {
    let store = &*provisioner.store;
    let mut watch = Watch::start(store, id.key());
    let record = if let Some(record) = store.find(id).await? {
        record
    } else {
        let volume = get_volume(store, &volume.to_string()).await?;
        let mut record = snapshot_record(store.nodes(), &provisioner.nfs, id.key().clone(), name, &volume, None)?;
        record.identity.volume_id = id.clone();
        Box::pin(insert_within_limits(provisioner, record)).await?
    };
    watch.until(record, Record::is_usable).await.map(drop)
}

async fn until_taken(mut watch: Watch<'_>, record: Record) -> Result<Record> {
    if record.is_uploaded() && record.is_usable() {
        return Ok(record);
    }
    let taken = watch.until(record, |record| record.status.cut_at.is_some()).await?;
    match tokio::time::timeout(READY_GRACE, watch.until(taken.clone(), Record::is_ready)).await {
        Ok(Ok(ready)) => Ok(ready),
        // The snapshot's id must reach the caller, or nobody would delete it. A retry hears of any failure.
        _ => Ok(taken),
    }
}

/// For each key, the backup that has left its record behind. Nothing is looked for without a target.
pub(super) async fn made_before(
    provisioner: &Provisioner,
    target: Option<&str>,
    keys: Vec<RecordKey>,
) -> Result<Vec<Option<Record>>> {
    match target {
        Some(target) => provisioner.backups.made_before(target, keys).await,
        None => Ok(Vec::new()),
    }
}

/// Fails unless the snapshot goes to the target that this call names. A local one must never pass for a backup.
pub(super) fn check_target(snapshot: &Record, target: Option<&str>) -> Result<()> {
    let is_same = snapshot.upload().map(|upload| upload.target.as_str()) == target;
    if is_same { Ok(()) } else { Err(name_in_use(&snapshot.identity.volume_name, "another backupTarget")) }
}

pub(super) fn name_in_use(name: &str, difference: &str) -> ControllerError {
    ModelError::Exists { what: format!("snapshot {name}"), difference: difference.into() }.into()
}
