//! Mounts the snapshots of a share, read-only, where its server can show them as `.snapshot`.
//!
//! Each is at `<gallery>/<share's id>/<name>`. A mount is only ever taken away on positive evidence, so a cache that is
//! still loading disturbs no reader.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::points;
use crate::{
    host::{
        device::Device,
        error::{HostError, IoContext, if_exists},
        mount,
        mount_table::{self, MountTable},
    },
    model::{
        capability::Content,
        id::VolumeId,
        mount_options::MountOptions,
        record::{Record, Storage},
        share::{MAX_SHOWN_SNAPSHOTS, snapshot_name},
    },
    node::{
        Node,
        error::{NodeError, Result},
        marks::MarkState,
    },
    storage::{
        error::StorageError,
        mount::mount_device,
        stack::{
            DeviceStack,
            layer::volume_on,
            {self},
        },
    },
    store::{cache::Change, reconcile::reconcile_queue},
    work::tasks::blocking,
};

const WIDTH: usize = 4;

impl Node {
    pub(in crate::node) fn start_showing_snapshots(self: &Arc<Self>) {
        let (node, mut changes) = (self.clone(), self.store.cache().follow_all());
        let queue = reconcile_queue(&self.tasks, WIDTH, move |share| node.clone().show_snapshots(share));
        self.tasks.background(async move {
            while let Some(Change { before, after }) = changes.recv().await {
                let Some(record) = after.or(before) else { continue };
                let volume =
                    if record.key().kind.is_snapshot() { record.spec.source.as_ref() } else { Some(record.id()) };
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
        let mut snapshots = self.store.cache().select(|record| {
            record.key().kind.is_snapshot()
                && record.spec.source.as_ref() == Some(&share)
                && record.is_usable()
                && record.spec.serves.is_none()
        });
        snapshots.sort_by_key(|snapshot| snapshot_name(snapshot));
        let mut outcome = Ok(());
        for snapshot in snapshots.iter().rev().take(MAX_SHOWN_SNAPSHOTS) {
            outcome = outcome.and(self.show(&share, snapshot).await);
        }
        for (_, snapshot) in self.shown(&share).await?.iter().rev().skip(MAX_SHOWN_SNAPSHOTS) {
            let _lock = self.locks.acquire(&snapshot.to_string()).await?;
            self.withdraw_from_gallery(snapshot).await?;
        }
        outcome
    }

    fn shows_snapshots(&self, share: &VolumeId) -> bool {
        self.usable(share).is_some_and(|record| record.spec.settings.snapshot_directory)
    }

    fn usable(&self, id: &VolumeId) -> Option<Arc<Record>> {
        self.store.cache().find(id).filter(|record| record.is_usable())
    }

    async fn show(self: &Arc<Self>, share: &VolumeId, snapshot: &Record) -> Result<()> {
        let id = snapshot.id();
        // No journal can be replayed on a read-only device. A frozen filesystem is whole without it, but XFS never
        // marks itself so.
        let (content, options) = match snapshot.spec.storage {
            Storage::Local { content: content @ Content::Ext4, .. } => (content, "ro,nosuid,nodev"),
            Storage::Local { content: content @ Content::Xfs, .. } => (content, "ro,nosuid,nodev,norecovery"),
            _ => return Ok(()),
        };
        let is_formatted = self.marks.read(id).await?.is_none_or(|mark| mark.state == MarkState::Closed);
        if !is_formatted || self.any_mount_of(id).await?.is_some() {
            return Ok(());
        }
        // In the order in which a cut takes them. The removal of either holds its own.
        let _locks = (self.locks.acquire(&id.to_string()).await?, self.locks.acquire(&share.to_string()).await?);
        if self.usable(id).is_none() || !self.shows_snapshots(share) {
            return Ok(());
        }
        // Even a read-only mount writes to a device that lets it.
        let stack = DeviceStack::open(&*self.pools.of(snapshot)?.storage, id).await?.read_only().await?;
        let point = self.gallery.join(share.to_string()).join(snapshot_name(snapshot));
        let (pin, options) = (stack.pin().await?, MountOptions::parse(&[options])?);
        let mounted = blocking(move || {
            let _pin = pin;
            points::create_directory(&point)?;
            Ok::<_, NodeError>(
                mount_device(stack.top(), content, &point, &options).inspect_err(|_| drop(fs::remove_dir(&point)))?,
            )
        });
        match mounted.await {
            Err(refusal @ NodeError::Storage(StorageError::Host(HostError::MountRefused { .. }))) => {
                tracing::warn!(snapshot = %id, "it cannot be shown in .snapshot: {refusal}");
                stack::close(id).await.map_err(NodeError::from)
            }
            outcome => outcome.map_err(NodeError::from),
        }
    }

    /// Takes a snapshot out of the gallery, or all of a share's. A server lets go of one soon after.
    pub(super) async fn withdraw_from_gallery(&self, id: &VolumeId) -> Result<()> {
        if !id.is_share() && !id.key().kind.is_snapshot() {
            return Ok(());
        }
        for (point, snapshot) in self.shown(id).await? {
            blocking(move || mount::clear_scratch(&point)).await?;
            stack::close(&snapshot).await?;
        }
        if !id.is_share() {
            return Ok(());
        }
        let directory = self.gallery.join(id.to_string());
        Ok(blocking(move || remove_with_points(&directory).doing(format_args!("remove {}", directory.display())))
            .await?)
    }

    /// The gallery's mounts of a snapshot, or of a share's snapshots, the oldest first.
    async fn shown(&self, id: &VolumeId) -> Result<Vec<(PathBuf, VolumeId)>> {
        let (gallery, id) = (self.gallery.clone(), id.clone());
        blocking(move || {
            let gallery = mount_table::resolve(&gallery)?;
            let (own, table) = (gallery.join(id.to_string()), MountTable::read()?);
            let mounts = table.iter().filter(|mount| mount.point.starts_with(&gallery));
            let mut shown: Vec<_> =
                mounts.filter_map(|mount| Some((mount.point.clone(), volume_on(&Device::of(mount)?)?))).collect();
            shown.retain(|(point, snapshot)| *snapshot == id || point.starts_with(&own));
            shown.sort();
            Ok(shown)
        })
        .await
    }
}

/// A reboot leaves the mount points behind, empty.
fn remove_with_points(directory: &Path) -> std::io::Result<()> {
    for entry in if_exists(fs::read_dir(directory))?.into_iter().flatten() {
        fs::remove_dir(entry?.path())?;
    }
    if_exists(fs::remove_dir(directory)).map(drop)
}
