//! Notes on the storage itself that a pod is about to use a volume. That note outlasts a restore of etcd or of the
//! state directory, and keeps the volume from being formatted or removed as unused.

use crate::{
    host::error::HostError,
    model::{label::Stamp, nfs::NfsDirectory, record::Record},
    node::{
        error::Result,
        marks::{
            Marks,
            mark::{Mark, MarkState},
        },
        pools::Pools,
    },
    storage::{
        error::StorageError,
        nfs::{directory, exports::Exports},
    },
};

/// Notes a local volume's use in its label and its mark, before the mount. With no mark, as on a node that the disks
/// were moved to, writes one that permits nothing.
pub(super) async fn note_local_use(marks: &Marks, pools: &Pools, record: &Record) -> Result<()> {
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

/// Notes the use of an NFS clone or restore on its export, before a pod on any node gets the volume.
pub(super) async fn note_directory_use(exports: &Exports, record: &Record, nfs: &NfsDirectory) -> Result<()> {
    if record.identity.source.is_none() {
        return Ok(());
    }
    let id = record.id().clone();
    match exports.with_root(nfs, move |root, nfs| directory::note_use(root, nfs, &id)).await {
        // The server may let this node mount the volume, and not the whole export.
        Err(error @ StorageError::Host(HostError::MountRefused { .. })) => {
            tracing::warn!(volume = %record.id(), "a later sweep will label it as used: {error}");
            Ok(())
        }
        outcome => Ok(outcome?),
    }
}
