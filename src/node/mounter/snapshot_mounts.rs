//! Mounts the snapshots of a share, read-only, where its server can show them as `.snapshot`. Runs on the share's node.
//!
//! A mount is only ever taken away on positive evidence, so a cache that is still loading disturbs no reader.

use std::{fs, sync::Arc};

use super::{ledger::Ledger, points, snapshot_dir::SnapshotDir, volume_mounts::any_mount_of};
use crate::{
    host::error::HostError,
    model::{
        capability::Content,
        id::VolumeId,
        mount_options::MountOptions,
        record::{Record, placement::Storage},
        share::{MAX_SHOWN_SNAPSHOTS, snapshot_name},
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        marks::mark::MarkState,
    },
    storage::{
        mount::mount_device,
        stack::{self, DeviceStack},
    },
    store::{cache::Change, reconcile::reconcile_queue},
    work::tasks::blocking,
};

const CONCURRENCY: usize = 4;

pub struct SnapshotMounter {
    pub cx: Arc<NodeContext>,
    pub ledger: Arc<Ledger>,
    pub directory: SnapshotDir,
}

impl SnapshotMounter {
    pub fn start(self: Arc<Self>) {
        let (mounter, mut changes) = (self.clone(), self.cx.store.cache().follow_all());
        let queue = reconcile_queue(&self.cx.tasks, CONCURRENCY, move |share| mounter.clone().show_snapshots(share));
        self.cx.tasks.background(async move {
            while let Some(Change { before, after }) = changes.recv().await {
                let Some(record) = after.or(before) else { continue };
                let volume =
                    if record.id().is_snapshot() { record.identity.source.as_ref() } else { Some(record.id()) };
                if let Some(share) = volume.filter(|volume| volume.is_share()) {
                    queue.push(share.clone());
                }
            }
        });
    }

    async fn show_snapshots(self: Arc<Self>, share: VolumeId) -> Result<()> {
        if !self.shows_snapshots(&share) {
            return Ok(());
        }
        let mut snapshots = self.cx.store.cache().select(|record| {
            record.id().is_snapshot()
                && record.identity.source.as_ref() == Some(&share)
                && record.is_usable()
                && record.serves().is_none()
                && record.upload().is_none()
        });
        snapshots.sort_by_key(|snapshot| snapshot_name(snapshot));
        let mut outcome = Ok(());
        for snapshot in snapshots.iter().rev().take(MAX_SHOWN_SNAPSHOTS) {
            outcome = outcome.and(self.show(&share, snapshot).await);
        }
        for (_, snapshot) in self.directory.mounted(&share).await?.iter().rev().skip(MAX_SHOWN_SNAPSHOTS) {
            let _lock = self.cx.locks.acquire(&snapshot.to_string()).await?;
            self.directory.unmount(snapshot).await?;
        }
        outcome
    }

    fn shows_snapshots(&self, share: &VolumeId) -> bool {
        self.usable(share).is_some_and(|record| record.identity.settings.snapshot_directory)
    }

    fn usable(&self, id: &VolumeId) -> Option<Arc<Record>> {
        self.cx.store.cache().find(id).filter(|record| record.is_usable())
    }

    async fn show(&self, share: &VolumeId, snapshot: &Record) -> Result<()> {
        let id = snapshot.id();
        // No journal can be replayed on a read-only device. A frozen filesystem is whole without it, but XFS never
        // marks itself so.
        let (content, options) = match snapshot.placement.storage {
            Storage::Local { content: content @ Content::Ext4, .. } => (content, "ro,nosuid,nodev"),
            Storage::Local { content: content @ Content::Xfs, .. } => (content, "ro,nosuid,nodev,norecovery"),
            _ => return Ok(()),
        };
        let is_formatted = self.cx.marks.read(id).await?.is_none_or(|mark| mark.state == MarkState::Closed);
        if !is_formatted || any_mount_of(&self.ledger, id).await?.is_some() {
            return Ok(());
        }
        // Locked in the order in which taking a snapshot locks them. The removal of the snapshot or the share holds its
        // lock.
        let _locks = (self.cx.locks.acquire(&id.to_string()).await?, self.cx.locks.acquire(&share.to_string()).await?);
        if self.usable(id).is_none() || !self.shows_snapshots(share) {
            return Ok(());
        }
        // Even a read-only mount writes to a device that lets it.
        let stack = DeviceStack::open(&*self.cx.pools.of(snapshot)?.storage, id).await?.read_only().await?;
        let point = self.directory.point_for(share, snapshot);
        let (pin, options) = (stack.pin().await?, MountOptions::parse(&[options])?);
        let mounted = blocking(move || {
            let _pin = pin;
            points::create_directory(&point)?;
            mount_device(stack.top(), content, &point, &options).inspect_err(|_| drop(fs::remove_dir(&point)))?;
            Ok(())
        });
        match mounted.await {
            Err(refusal @ NodeError::Host(HostError::MountRefused { .. })) => {
                tracing::warn!(snapshot = %id, "it cannot be shown in .snapshot: {refusal}");
                Ok(stack::close(id).await?)
            }
            outcome => outcome,
        }
    }
}
