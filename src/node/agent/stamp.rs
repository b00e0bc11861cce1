//! Writes into a label what must outlast a restore of etcd or of the state directory: that the volume has been used,
//! and which cluster has it.

use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;

use crate::{
    host::error::HostError,
    model::{
        id::VolumeId,
        label::{Label, Stamp},
        nfs::NfsDirectory,
        record::{Record, State, Storage},
    },
    node::{
        Node,
        error::{NodeError, Result},
        marks::{Mark, MarkState},
    },
    storage::{error::StorageError, nfs::directory},
};

impl Node {
    /// Comes before a local volume's mount. With no mark, as on a node that the disks were moved to, it writes one that
    /// permits nothing.
    pub(in crate::node) async fn note_local_use(&self, record: &Record) -> Result<()> {
        let id = record.id();
        let mark = self.marks.read(id).await?.unwrap_or(Mark::new(MarkState::Closed, String::new()));
        if mark.staged && (mark.stamped || !record.is_managed()) {
            return Ok(());
        }
        let mut stamped = false;
        if record.is_managed() {
            let stamp = Stamp { cluster: None, used: true, reopened_at: mark.reopened_at };
            match self.pools.of(record)?.storage.stamp(id, stamp).await {
                Ok(()) => stamped = true,
                // A full pool, or a group that lacks a disk, takes no label, and its data must stay in reach.
                Err(error) => tracing::warn!(volume = %id, "a later sweep will label it as used: {error}"),
            }
        }
        self.marks.write(id, Mark { staged: true, stamped, ..mark }).await.map(drop)
    }

    /// Comes before a pod gets an NFS volume, on any node.
    pub(in crate::node) async fn note_directory_use(&self, record: &Record, nfs: &NfsDirectory) -> Result<()> {
        if record.spec.source.is_none() {
            return Ok(());
        }
        let id = record.id().clone();
        match self.exports.with_root(nfs, move |root, nfs| directory::note_use(root, nfs, &id)).await {
            // The server may let this node mount the volume, and not the whole export.
            Err(error @ StorageError::Host(HostError::MountRefused { .. })) => {
                tracing::warn!(volume = %record.id(), "a later sweep will label it as used: {error}");
                Ok(())
            }
            outcome => outcome.map_err(NodeError::from),
        }
    }

    /// Held while a directory's label is rewritten or removed. Unlike the volume's lock, no mount waits for it.
    pub(super) async fn lock_label(&self, id: &VolumeId) -> Result<OwnedMutexGuard<()>> {
        Ok(self.locks.acquire(&format!("{id} (its label)")).await?)
    }

    /// Whether the label of a volume that has its record here lacks something.
    pub(super) async fn is_label_behind(&self, record: &Record, label: &Label) -> bool {
        let Ok(stamp) = self.stamp_for(record).await else { return false };
        stamp.is_some_and(|stamp| label.clone().stamped(stamp) != *label)
    }

    /// `None` for storage that is another agent's to label, or is on its way in or out.
    async fn stamp_for(&self, record: &Record) -> Result<Option<Stamp>> {
        if record.spec.node != self.name || !record.is_usable() || !record.is_managed() {
            return Ok(None);
        }
        let mut stamp = Stamp { cluster: self.membership.cluster(), ..Stamp::default() };
        if !record.key().kind.is_local() {
            stamp.used = record.spec.source.is_some() && record.spec.state == State::Kept;
        } else if record.spec.intake.is_none()
            && let Some(mark) = self.marks.peek(record.id()).await?.filter(|mark| mark.staged)
        {
            (stamp.used, stamp.reopened_at) = (true, mark.reopened_at);
        }
        Ok(Some(stamp))
    }

    /// For storage that 0.1.0 made or used, that `cistern recover` took over, or whose label could not be written.
    /// A failure is left to the next sweep.
    pub(super) async fn catch_up_label(self: Arc<Self>, id: VolumeId) -> Result<()> {
        if let Err(error) = self.write_stamp(id.clone()).await {
            tracing::warn!(volume = %id, "its label is not up to date: {error}");
        }
        Ok(())
    }

    async fn write_stamp(&self, id: VolumeId) -> Result<()> {
        let _lock = if id.key().kind.is_local() {
            self.locks.acquire(&id.to_string()).await?
        } else {
            self.lock_label(&id).await?
        };
        let Some(record) = self.store.find(&id).await? else { return Ok(()) };
        let Some(stamp) = self.stamp_for(&record).await?.filter(|stamp| *stamp != Stamp::default()) else {
            return Ok(());
        };
        match &record.spec.storage {
            Storage::Local { .. } => self.pools.of(&record)?.storage.stamp(&id, stamp).await.map_err(NodeError::from),
            Storage::Nfs(nfs) => {
                let write = move |root: &_, nfs: &_| {
                    if stamp.used {
                        directory::note_use(root, nfs, &id)?;
                    }
                    directory::relabel(root, nfs, &id, |label| label.stamped(Stamp { used: false, ..stamp }))
                };
                self.exports.with_root(nfs, write).await.map_err(NodeError::from)
            }
        }
    }
}
