//! Unpublishing, unstaging, and releasing a volume that is to be deleted or overwritten.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    flush::Flusher,
    health::MountHealth,
    ledger::{Ledger, Role},
    points,
    snapshot_dir::SnapshotDir,
    volume_mounts::{Occupant, VolumeMounts, with_mounts},
};
use crate::{
    host::{
        error::IoContext,
        mount,
        mount_table::{self, Mount},
    },
    model::{error::ModelError, id::VolumeId, limits::IoLimits, mount_key::MountKey},
    node::{
        context::NodeContext,
        encryption::Unlocker,
        error::{NodeError, Result},
    },
    storage::{
        stack::{self, DeviceStack},
        throttle::Throttle,
    },
    work::tasks::{blocking, blocking_with},
};

pub struct Unmounter {
    pub(super) cx: Arc<NodeContext>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) flusher: Arc<Flusher>,
    pub(super) throttle: Throttle,
    pub(super) health: Arc<MountHealth>,
    pub(super) snapshots: SnapshotDir,
    pub(super) unlocker: Arc<Unlocker>,
}

impl Unmounter {
    /// NodeUnpublishVolume.
    pub async fn unpublish(self: &Arc<Self>, volume: MountKey, target: PathBuf) -> Result<()> {
        let this = self.clone();
        self.cx
            .exclusively(volume.to_string(), async move {
                let target = blocking(move || mount_table::resolve(&target)).await?;
                // Once this call is answered, the pod counts as gone, and its successor can start on another node.
                this.flusher.flush(&volume, &target).await?;
                blocking_with(&this, move |this| this.unpublish_locked(&volume, &target)).await
            })
            .await
    }

    /// NodeUnstageVolume.
    pub async fn unstage(self: &Arc<Self>, volume: MountKey, path: PathBuf) -> Result<()> {
        let this = self.clone();
        self.cx.exclusively(volume.to_string(), async move { this.unstage_locked(volume, path).await }).await
    }

    /// Who, on this node, stands in the way of deleting the volume. A staging mount alone does not, nor do the readers
    /// of a snapshot.
    pub async fn user_of(&self, id: &VolumeId) -> Result<Option<String>> {
        if id.is_snapshot() {
            return Ok(None);
        }
        let key = id.into();
        let point = with_mounts(&self.ledger, &key, |mounts| {
            Ok(match mounts.live(Role::Staging).first() {
                Some(staging) => mounts.holders(staging).pop(),
                None => mounts.live(Role::Target).pop().or_else(|| mounts.anywhere().map(|mount| mount.point.clone())),
            })
        });
        Ok(point.await?.map(|point| format!("it is mounted at {} on node {}", point.display(), self.cx.name)))
    }

    pub(super) fn unpublish_locked(&self, volume: &MountKey, target: &Path) -> Result<()> {
        if self.unmount_all(volume, target)? {
            points::remove(target)?;
        }
        self.ledger.forget(volume, target)
    }

    pub(super) async fn unstage_locked(self: &Arc<Self>, volume: MountKey, path: PathBuf) -> Result<()> {
        let id = volume.local_volume().cloned();
        let path = self.unmount_staging(&volume, path).await?;
        let idle = blocking_with(self, move |this| {
            this.ledger.forget(&volume, &path)?;
            this.health.forget(&volume);
            let staged_elsewhere = this.ledger.of(&volume).iter().any(|entry| entry.role == Role::BlockStaging);
            Ok::<_, NodeError>(!staged_elsewhere && VolumeMounts::read(&volume, &this.ledger)?.anywhere().is_none())
        });
        match (idle.await?, id) {
            (true, Some(id)) => self.detach(&id).await,
            _ => Ok(()),
        }
    }

    /// Unmounts a staging, and fails while the volume is mounted by a pod. Keeps the ledger entry, and returns the path
    /// as the ledger has it.
    async fn unmount_staging(self: &Arc<Self>, volume: &MountKey, path: PathBuf) -> Result<PathBuf> {
        let checked = volume.to_owned();
        let (path, is_nfs) = blocking_with(self, move |this| {
            let (path, mounts) = (mount_table::resolve(&path)?, VolumeMounts::read(&checked, &this.ledger)?);
            let mount = mounts.mount_at(&path);
            let staged_here = mount.is_some() || this.ledger.at(&path).is_some_and(|entry| entry.volume == checked);
            match mounts.holders(&path).first().filter(|_| staged_here) {
                Some(target) => Err(published_at(&checked, target)),
                None => Ok((path, mount.is_some_and(Mount::is_nfs))),
            }
        })
        .await?;
        self.flusher.flush_and_close(volume, &path).await?;
        if is_nfs {
            mount::unmount_nfs(&path).await?;
        }
        let volume = volume.to_owned();
        blocking_with(self, move |this| this.unmount_all(&volume, &path).map(|_| path)).await
    }

    /// Unmounts a staging in every mount namespace, by removing its directory and making it again. Until the directory
    /// is removed, copies of the mount live on in any container that has the host's root, and keep the filesystem open.
    /// After NodeUnstageVolume, kubelet removes the directory itself.
    pub(super) async fn unmount_staging_everywhere(self: &Arc<Self>, volume: &MountKey, path: PathBuf) -> Result<()> {
        let path = self.unmount_staging(volume, path).await?;
        blocking(move || if std::fs::remove_dir(&path).is_ok() { points::create_directory(&path) } else { Ok(()) })
            .await
    }

    /// Takes every mount of this volume off `path`. Returns false if the path turns out to be another volume's.
    fn unmount_all(&self, volume: &MountKey, path: &Path) -> Result<bool> {
        loop {
            match VolumeMounts::read(volume, &self.ledger)?.at(path) {
                Occupant::Nothing => return Ok(true),
                Occupant::AnotherVolume => return Ok(false),
                Occupant::Foreign(mount) => {
                    let why = format!("a {} filesystem that is not volume {volume} is mounted there", mount.fs_type);
                    return Err(ModelError::not_ours(path.display(), why).into());
                }
                Occupant::ThisVolume(found) => match mount::unmount(path) {
                    // A call stuck on a dead server holds the mount for good, and no device waits to be reused.
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy && found.is_nfs() => {
                        mount::detach(path).doing(format_args!("detach {}", path.display()))?;
                    }
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                        let by = format!("a process or a mount is using {}", path.display());
                        return Err(ModelError::in_use(volume, by).into());
                    }
                    outcome => outcome.doing(format_args!("unmount {}", path.display()))?,
                },
            }
        }
    }

    /// Like `release`, but touches nothing while the volume has a user.
    pub async fn release_unused(self: &Arc<Self>, id: &VolumeId) -> Result<()> {
        match self.user_of(id).await? {
            Some(user) => Err(ModelError::in_use(id, user).into()),
            None => self.release(id).await,
        }
    }

    /// Undoes a staging that kubelet forgot, and fails unless the volume is then wholly unused.
    pub async fn release(self: &Arc<Self>, id: &VolumeId) -> Result<()> {
        self.snapshots.unmount(id).await?;
        let (released, volume) = (id.clone(), MountKey::from(id));
        for entry in self.ledger.of(&volume).into_iter().filter(|entry| entry.role != Role::Target) {
            self.unmount_staging_everywhere(&volume, entry.path).await?;
        }
        blocking_with(self, move |this| {
            if let Some(target) = VolumeMounts::read(&volume, &this.ledger)?.live(Role::Target).first() {
                return Err(published_at(&volume, target));
            }
            for entry in this.ledger.of(&volume) {
                this.ledger.forget(&volume, &entry.path)?;
            }
            if let Some(mount) = VolumeMounts::read(&volume, &this.ledger)?.anywhere() {
                return Err(ModelError::in_use(&volume, format!("it is mounted at {}", mount.point.display())).into());
            }
            match DeviceStack::find(&released)? {
                Some(stack) if stack.top().is_claimed()? => {
                    Err(ModelError::in_use(&volume, format!("{} is mounted in another mount namespace", stack.top()))
                        .into())
                }
                _ => Ok(()),
            }
        })
        .await?;
        self.detach(id).await?;
        Ok(stack::confirm_closed(id).await?)
    }

    /// Clears the volume's I/O limits and closes its devices. A loop device's number is used again, and the limits
    /// would pass to the next volume.
    async fn detach(self: &Arc<Self>, id: &VolumeId) -> Result<()> {
        self.unlocker.forget(id);
        let detached = id.clone();
        blocking_with(self, move |this| match DeviceStack::find(&detached)? {
            Some(stack) if !stack.top().is_detaching() => this.throttle.set(stack.top(), &IoLimits::default()),
            _ => Ok(()),
        })
        .await?;
        let closed = stack::close(id).await;
        self.cx.replicas.iter().for_each(|records| records.wake(id));
        Ok(closed?)
    }
}

fn published_at(volume: &MountKey, target: &Path) -> NodeError {
    ModelError::in_use(volume, format!("it is published at {}; unpublish it first", target.display())).into()
}
