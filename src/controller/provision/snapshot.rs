//! CreateSnapshot. A snapshot is a record whose `source` is its volume.

use std::time::Duration;

use super::{
    Provisioner,
    query::get_whole,
    records::{create_or_join, exists_on_other_back_end, snapshot_record},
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
    let allow_inconsistent = class.flag(ALLOW_INCONSISTENT)?;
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
    let record = match store.get(&key).await? {
        Some(record) => record,
        None if exists_on_other_back_end(store, &key) => return Err(name_in_use(name, "another source")),
        None => {
            let mut record =
                snapshot_record(store.nodes(), &provisioner.nfs, key, name, &get_whole(store, source).await?, None)?;
            record.identity.settings.allow_inconsistent = allow_inconsistent && !kind.is_local();
            create_or_join(store, record).await?
        }
    };
    if record.identity.source.as_ref().is_none_or(|id| id.to_string() != source) {
        return Err(name_in_use(name, "another source"));
    }
    until_taken(watch, record).await
}

async fn until_taken(mut watch: Watch<'_>, record: Record) -> Result<Record> {
    let taken = watch.until(record, |record| record.status.cut_at.is_some()).await?;
    match tokio::time::timeout(READY_GRACE, watch.until(taken.clone(), Record::is_usable)).await {
        Ok(Ok(ready)) => Ok(ready),
        // The snapshot's id must reach the caller, or nobody would delete it. A retry hears of any failure.
        _ => Ok(taken),
    }
}

pub(super) fn name_in_use(name: &str, difference: &str) -> ControllerError {
    ModelError::Exists { what: format!("snapshot {name}"), difference: difference.into() }.into()
}
