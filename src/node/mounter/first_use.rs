//! Notes on an export that a pod is about to use one of its volumes. That note outlasts a restore of etcd, and keeps the
//! volume from being removed as unused.

use crate::{
    host::error::HostError,
    model::{nfs::NfsDirectory, record::Record},
    node::error::Result,
    storage::{
        error::StorageError,
        nfs::{directory, exports::Exports},
    },
};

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
