//! Unpublishing, unstaging, and letting go of a volume that is to be deleted.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    actual::{Actual, Occupant},
    ledger::Role,
    points,
};
use crate::{
    host::{
        error::IoContext,
        mount,
        mount_table::{self, Mount},
    },
    model::{
        error::ModelError,
        id::{Kind, VolumeId},
        limits::IoLimits,
    },
    node::{
        Node,
        error::{NodeError, Result},
    },
    storage::stack::{
        DeviceStack, {self},
    },
    work::tasks::{blocking, locked},
};

impl Node {
    pub async fn unpublish(self: &Arc<Self>, volume: String, target: PathBuf) -> Result<()> {
        self.exclusively(volume.clone(), |node| async move {
            let target = blocking(move || mount_table::resolve(&target)).await?;
            // Once this call is answered, the pod counts as gone, and its successor can start on another node.
            node.flush(&volume, &target).await?;
            node.on_host(move |node| node.unpublish_locked(&volume, &target)).await
        })
        .await
    }

    pub async fn unstage(self: &Arc<Self>, volume: String, path: PathBuf) -> Result<()> {
        self.exclusively(volume.clone(), |node| async move { node.unstage_locked(volume, path).await }).await
    }

    pub(super) fn unpublish_locked(&self, volume: &str, target: &Path) -> Result<()> {
        if self.unmount_all(volume, target)? {
            points::remove(target)?;
        }
        self.ledger.forget(volume, target)
    }

    pub(super) async fn unstage_locked(self: &Arc<Self>, volume: String, path: PathBuf) -> Result<()> {
        let id = VolumeId::parse(&volume).filter(|id| id.key().kind == Kind::Local);
        let path = self.unmount_staging(&volume, path).await?;
        let idle = self.on_host(move |node| {
            node.ledger.forget(&volume, &path)?;
            node.note_ailment(&volume, None);
            locked(&node.used).remove(&volume);
            let staged_elsewhere = node.ledger.of(&volume).iter().any(|entry| entry.role == Role::BlockStaging);
            Ok(!staged_elsewhere && Actual::read(&volume, &node.ledger)?.anywhere().is_none())
        });
        match (idle.await?, id) {
            (true, Some(id)) => self.detach(&id).await,
            _ => Ok(()),
        }
    }

    /// Fails while a pod has the volume. It leaves the note, and returns the path as the note has it.
    async fn unmount_staging(self: &Arc<Self>, volume: &str, path: PathBuf) -> Result<PathBuf> {
        let checked = volume.to_owned();
        let (path, is_nfs) = self
            .on_host(move |node| {
                let (path, actual) = (mount_table::resolve(&path)?, Actual::read(&checked, &node.ledger)?);
                let mount = actual.mount_at(&path);
                let staged_here = mount.is_some() || node.ledger.at(&path).is_some_and(|entry| entry.volume == checked);
                match actual.holders(&path).first().filter(|_| staged_here) {
                    Some(target) => Err(published_at(&checked, target)),
                    None => Ok((path, mount.is_some_and(Mount::is_nfs))),
                }
            })
            .await?;
        self.flush_and_close(volume, &path).await?;
        if is_nfs {
            mount::unmount_nfs(&path).await?;
        }
        let volume = volume.to_owned();
        self.on_host(move |node| node.unmount_all(&volume, &path).map(|_| path)).await
    }

    /// For an unstaging that kubelet will not follow up by removing the directory. Until that is removed, copies of
    /// the mount live on in any container that has the host's root, and keep the filesystem open.
    pub(super) async fn unmount_staging_everywhere(self: &Arc<Self>, volume: &str, path: PathBuf) -> Result<()> {
        let path = self.unmount_staging(volume, path).await?;
        blocking(move || if std::fs::remove_dir(&path).is_ok() { points::create_directory(&path) } else { Ok(()) })
            .await
    }

    /// Takes every layer of this volume off `path`. False if the path turns out to be another volume's.
    fn unmount_all(&self, volume: &str, path: &Path) -> Result<bool> {
        loop {
            match Actual::read(volume, &self.ledger)?.at(path) {
                Occupant::Nothing => return Ok(true),
                Occupant::AnotherVolume => return Ok(false),
                Occupant::Stranger(mount) => {
                    let why = format!("a {} filesystem that is not volume {volume} is mounted there", mount.fs_type);
                    return Err(ModelError::not_ours(path.display(), why).into());
                }
                Occupant::ThisVolume(found) => match mount::unmount(path) {
                    // A call stuck on a dead server holds the mount for good, and no device waits to be reused.
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy && found.is_nfs() => {
                        mount::detach(path).doing(format_args!("detach {}", path.display()))?;
                    }
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                        return Err(ModelError::in_use(
                            volume,
                            format!("a process or a mount is using {}", path.display()),
                        )
                        .into());
                    }
                    outcome => outcome.doing(format_args!("unmount {}", path.display()))?,
                },
            }
        }
    }

    /// Unlike `release`, it touches nothing while the volume has a user.
    pub(in crate::node) async fn release_unused(self: &Arc<Self>, id: &VolumeId) -> Result<()> {
        match self.user_of(id).await? {
            Some(user) => Err(ModelError::in_use(id, user).into()),
            None => self.release(id).await,
        }
    }

    /// Undoes a staging that kubelet forgot, and fails unless the volume is then wholly unused.
    pub(in crate::node) async fn release(self: &Arc<Self>, id: &VolumeId) -> Result<()> {
        self.withdraw_from_gallery(id).await?;
        let (released, volume) = (id.clone(), id.to_string());
        for entry in self.ledger.of(&volume).into_iter().filter(|entry| entry.role != Role::Target) {
            self.unmount_staging_everywhere(&volume, entry.path).await?;
        }
        self.on_host(move |node| {
            if let Some(target) = Actual::read(&volume, &node.ledger)?.live(Role::Target).first() {
                return Err(published_at(&volume, target));
            }
            for entry in node.ledger.of(&volume) {
                node.ledger.forget(&volume, &entry.path)?;
            }
            if let Some(mount) = Actual::read(&volume, &node.ledger)?.anywhere() {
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

    /// A loop device's number is used again, and its limits would go with it.
    async fn detach(self: &Arc<Self>, id: &VolumeId) -> Result<()> {
        let detached = id.clone();
        self.on_host(move |node| match DeviceStack::find(&detached)? {
            Some(stack) if !stack.top().is_detaching() => {
                node.throttle.set(stack.top(), &IoLimits::default()).map_err(NodeError::from)
            }
            _ => Ok(()),
        })
        .await?;
        Ok(stack::close(id).await?)
    }
}

fn published_at(volume: &str, target: &Path) -> NodeError {
    ModelError::in_use(volume, format!("it is published at {}; unpublish it first", target.display())).into()
}
