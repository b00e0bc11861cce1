//! The steps of a local volume's mark on its way to a first use. They keep it from being formatted twice, or removed as
//! unused, even after a restore of etcd or of the state directory.

use super::{
    Marks,
    mark::{Mark, MarkState},
    rules::{Formatting, formatting},
};
use crate::{
    model::{error::ModelError, id::VolumeId, label::Stamp, record::Record},
    node::{error::Result, pools::Pools},
    storage::{pool::Pool, stack::DeviceStack},
};

/// Returns the mark, in the state `Formatting`, if the volume is to be formatted. Otherwise the mark is durably closed,
/// or does not count, so nothing will ever format the volume.
pub async fn permit_format(
    marks: &Marks,
    pool: &dyn Pool,
    record: &Record,
    stack: &DeviceStack,
) -> Result<Option<Mark>> {
    let id = record.id();
    let Some(mark) = marks.read(id).await?.filter(|mark| mark.state != MarkState::Closed) else { return Ok(None) };
    let stored = pool.find(id).await?.ok_or_else(|| ModelError::NoSuchVolume(id.to_string()))?;
    match formatting(&mark, &stored, record.is_bare()) {
        Formatting::Ignore => {
            tracing::warn!(volume = %id, "its format mark was made for other storage, and does not count");
            return Ok(None);
        }
        Formatting::Wait => return Err(ModelError::Waiting(format!("volume {id} to be filled")).into()),
        Formatting::Format => return Ok(Some(mark)),
        Formatting::FormatIfBlank if stack.edges_are_blank().await? => {
            return marks.write(id, Mark { state: MarkState::Formatting, ..mark }).await.map(Some);
        }
        Formatting::FormatIfBlank => {
            tracing::warn!(volume = %id, "it should be empty but holds data, so it will never be formatted");
        }
        Formatting::Close => {}
    }
    marks.write(id, Mark { state: MarkState::Closed, ..mark }).await.map(|_| None)
}

/// Notes a local volume's use in its label and its mark, before the mount. With no mark, as on a node that the disks
/// were moved to, writes one that permits nothing.
pub async fn note_local_use(marks: &Marks, pools: &Pools, record: &Record) -> Result<()> {
    let id = record.id();
    let mark = marks.read(id).await?.unwrap_or(Mark::new(MarkState::Closed, String::new()));
    if mark.staged && (mark.stamped || !record.is_managed()) {
        return Ok(());
    }
    let mut stamped = false;
    if record.is_managed() {
        let stamp = Stamp { cluster: None, used: true, reopened_at: mark.reopened_at };
        match pools.of(record)?.storage.stamp(id, stamp).await {
            Ok(()) => stamped = true,
            // A full pool, or a group that lacks a disk, takes no label, and its data must stay in reach.
            Err(error) => tracing::warn!(volume = %id, "a later sweep will label it as used: {error}"),
        }
    }
    marks.write(id, Mark { staged: true, stamped, ..mark }).await.map(drop)
}

/// Closes the mark of a volume that has got its contents from another node.
pub async fn close_mark(marks: &Marks, id: &VolumeId) -> Result<()> {
    match marks.read(id).await?.filter(|mark| mark.state != MarkState::Closed) {
        Some(mark) => marks.write(id, Mark { state: MarkState::Closed, ..mark }).await.map(drop),
        None => Ok(()),
    }
}
