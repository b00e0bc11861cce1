//! ControllerExpandVolume and ControllerModifyVolume: change the record, and wait for its agent to follow.

use super::{
    grant::check_size,
    query::get_volume,
    watch::{Watch, waiting_for_agent},
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::error::ApiError,
    model::{error::ModelError, handle::Handle, id::VolumeId, limits::IoLimits, record::Record, size_range::SizeRange},
    store::Store,
};

pub async fn expand_volume(store: &dyn Store, volume: &str, size: SizeRange) -> Result<Record> {
    if let Handle::Granted { volume: id, .. } = Handle::parse(volume) {
        return expand_granted(store, &id, size).await;
    }
    let record = get_volume(store, volume).await?;
    record.check_managed("grown")?;
    if let Some(limit) = size.limit.filter(|limit| *limit < record.size()) {
        return Err(ModelError::SizeOutOfRange { smallest: record.size(), limit }.into());
    }
    revise(store, &record, |record| record.desired.size = size, |record| record.size() >= size.required).await
}

pub async fn modify_volume(store: &dyn Store, volume: &str, limits: IoLimits) -> Result<()> {
    let record = get_volume(store, volume).await?;
    if !record.id().is_local() {
        limits.check_nfs()?;
    }
    let applied = |record: &Record| record.limits() == limits && record.status.limits == limits;
    revise(store, &record, |record| record.edit_volume(|volume| volume.limits = limits), applied).await.map(drop)
}

/// Writes the change that `ask` makes, and waits until the record is `done`.
async fn revise(
    store: &dyn Store,
    first: &Record,
    ask: impl Fn(&mut Record),
    done: impl Fn(&Record) -> bool,
) -> Result<Record> {
    let (mut watch, volume) = (Watch::start(store, first.key()), first.id().to_string());
    let mut asked = false;
    loop {
        let record = get_volume(store, &volume).await?;
        if done(&record) {
            return Ok(record);
        }
        let mut wanted = record.with(&ask);
        if wanted == record {
            if record.status.obstacle.is_some() {
                return Err(waiting_for_agent(&record));
            }
        } else if asked {
            // The agent has taken the change back, or another call has replaced it.
            return Err(record
                .status
                .failure
                .map_or_else(|| ControllerError::Superseded(volume), |fault| ModelError::Reported(fault).into()));
        } else {
            wanted.status.failure = None;
            wanted.status.obstacle = None;
            match store.update(&wanted).await {
                Err(ApiError::Conflict(_)) => continue,
                outcome => drop(outcome?),
            }
        }
        asked = true;
        watch.next(&record).await?;
    }
}

/// Succeeds only if the volume is large enough already, since only its owner can grow it.
async fn expand_granted(store: &dyn Store, id: &VolumeId, size: SizeRange) -> Result<Record> {
    let record = get_volume(store, &id.to_string()).await?;
    check_size(&record, size)?;
    Ok(record)
}
