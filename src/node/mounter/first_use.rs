//! Notes on the storage itself that a pod is about to use a volume. That note outlasts a restore of etcd or of the state
//! directory, and keeps the volume from being formatted or removed as unused.

use crate::{
    host::error::HostError,
    model::{label::Stamp, nfs::NfsDirectory, record::Record},
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        marks::mark::{Mark, MarkState},
    },
    storage::{error::StorageError, nfs::directory},
};

/// Comes before a local volume's mount. With no mark, as on a node that the disks were moved to, it writes one that
/// permits nothing.
pub(super) async fn note_local_use(cx: &NodeContext, record: &Record) -> Result<()> {
    let id = record.id();
    let mark = cx.marks.read(id).await?.unwrap_or(Mark::new(MarkState::Closed, String::new()));
    if mark.staged && (mark.stamped || !record.is_managed()) {
        return Ok(());
    }
    let mut stamped = false;
    if record.is_managed() {
        let stamp = Stamp { cluster: None, used: true, reopened_at: mark.reopened_at };
        match cx.pools.of(record)?.storage.stamp(id, stamp).await {
            Ok(()) => stamped = true,
            // A full pool, or a group that lacks a disk, takes no label, and its data must stay in reach.
            Err(error) => tracing::warn!(volume = %id, "a later sweep will label it as used: {error}"),
        }
    }
    cx.marks.write(id, Mark { staged: true, stamped, ..mark }).await.map(drop)
}

/// Comes before a pod gets an NFS volume, on any node.
pub(super) async fn note_directory_use(cx: &NodeContext, record: &Record, nfs: &NfsDirectory) -> Result<()> {
    if record.identity.source.is_none() {
        return Ok(());
    }
    let id = record.id().clone();
    match cx.exports.with_root(nfs, move |root, nfs| directory::note_use(root, nfs, &id)).await {
        // The server may let this node mount the volume, and not the whole export.
        Err(error @ StorageError::Host(HostError::MountRefused { .. })) => {
            tracing::warn!(volume = %record.id(), "a later sweep will label it as used: {error}");
            Ok(())
        }
        outcome => outcome.map_err(NodeError::from),
    }
}
