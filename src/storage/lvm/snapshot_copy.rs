//! Copies an LV through a temporary snapshot: a copy-on-write one in free extents or, with no scratch
//! space, a thin one.

use std::fs::File;

use super::{
    group::{VolumeGroup, exactly},
    report::{Report, Volume},
};
use crate::{
    host::{copy, error::IoContext, zero},
    model::{capability::Content, id::VolumeId, size::Bytes},
    storage::{
        copy::CopyRequest,
        error::{Result, StorageError},
    },
    work::{stop::Stop, tasks::blocking},
};

fn name_for(copy: &VolumeId) -> String {
    format!("{copy}-cut")
}

/// Takes the temporary snapshot of the source, unless the source is itself a snapshot.
pub(super) async fn snapshot(group: &VolumeGroup, request: &CopyRequest) -> Result<()> {
    if request.source.is_snapshot() {
        return Ok(());
    }
    let _extents = group.lock_extents().await;
    let mut command = group.lvcreate_temporary(&name_for(request.label.id())).args(["--snapshot", "--permission", "r"]);
    if request.scratch > Bytes(0) {
        command = command.args(["--chunksize", "64k", "--size", &exactly(request.scratch)]);
    }
    command.arg(group.path(&request.source)).run().await?;
    Ok(())
}

/// Calls `copy` with the snapshot of the source, the LV to fill, and the source's size. A source that is itself a
/// snapshot never changes, and is read directly.
pub(super) async fn fill(
    group: &VolumeGroup,
    source: &VolumeId,
    id: &VolumeId,
    copy: impl FnOnce(&File, &File, Bytes) -> std::io::Result<()> + Send + 'static,
) -> Result<()> {
    let name = if source.is_snapshot() { source.to_string() } else { name_for(id) };
    let copied = async {
        let (from, to) = (group.attach(&name).await?, group.attach(id).await?);
        blocking(move || {
            let (length, target) = (Bytes(from.size()?), to.open_for_writing()?);
            let copied = File::open(from.path()).and_then(|source| copy(&source, &target, length));
            Ok(copied.doing(format_args!("copy {from} to {to}"))?)
        })
        .await
    }
    .await;
    // Every read of a snapshot that has overflowed fails, so a copy that succeeded is whole.
    if copied.is_err() && group.read().await?.volume(&name).is_none_or(Volume::is_invalid_snapshot) {
        let why = "its temporary snapshot overflowed or was removed; leave more of the volume group free";
        return Err(StorageError::CopyLost { source_volume: source.to_string(), why });
    }
    copied
}

/// Fills an LV that may hold an earlier volume's bytes, so that none of them shows.
pub(super) async fn fill_over_residue(
    group: &VolumeGroup,
    source: &VolumeId,
    id: &VolumeId,
    size: Bytes,
    content: Content,
    stop: &Stop,
) -> Result<()> {
    let stop = stop.clone();
    let copy = move |source: &File, target: &File, length: Bytes| {
        copy::device(source, target, length.0, &stop)?;
        let from = if content == Content::Block { length.0 } else { zero::edges(size.0)[1].start.max(length.0) };
        zero::fill(target, std::slice::from_ref(&(from..size.0)), &stop)
    };
    fill(group, source, id, copy).await
}

pub(super) async fn remove_temporary(group: &VolumeGroup, report: &Report, id: &VolumeId) -> Result<()> {
    group.remove_if_there(report, &name_for(id)).await.map(drop)
}
