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
    host::{device::Device, loop_device, mount, mount_table},
    model::{
        error::{Error, IoContext, Result},
        id::{Kind, VolumeId},
        limits::IoLimits,
    },
    node::Node,
};

impl Node {
    pub async fn unpublish(self: &Arc<Self>, volume: String, target: PathBuf) -> Result<()> {
        self.exclusively(volume.clone(), |node| async move {
            node.on_host(move |node| node.unpublish_locked(&volume, &mount_table::resolve(&target)?)).await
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
        let idle = self.on_host(move |node| {
            let path = mount_table::resolve(&path)?;
            let actual = Actual::read(&volume, &node.ledger)?;
            let staged_here = node.ledger.at(&path).is_some_and(|entry| entry.volume == volume);
            if let Some(target) = actual.live(Role::Target).first().filter(|_| staged_here) {
                return Err(published_at(&volume, target));
            }
            node.unmount_all(&volume, &path)?;
            node.ledger.forget(&volume, &path)?;
            node.note_ailment(&volume, None);
            let staged_elsewhere = node.ledger.of(&volume).iter().any(|entry| entry.role == Role::BlockStaging);
            Ok(!staged_elsewhere && Actual::read(&volume, &node.ledger)?.anywhere().is_none())
        });
        match (idle.await?, id) {
            (true, Some(id)) => self.detach(&id).await,
            _ => Ok(()),
        }
    }

    /// Takes every layer of this volume off `path`. False if the path turns out to be another volume's.
    fn unmount_all(&self, volume: &str, path: &Path) -> Result<bool> {
        loop {
            match Actual::read(volume, &self.ledger)?.at(path) {
                Occupant::Nothing => return Ok(true),
                Occupant::AnotherVolume => return Ok(false),
                Occupant::Stranger(mount) => {
                    let why = format!("a {} filesystem that is not volume {volume} is mounted there", mount.fs_type);
                    return Err(Error::not_ours(path.display(), why));
                }
                Occupant::ThisVolume(found) => match mount::unmount(path) {
                    // A call stuck on a dead server holds the mount for good, and no device waits to be reused.
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy && found.is_nfs() => {
                        mount::detach(path).doing(format_args!("detach {}", path.display()))?;
                    }
                    Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                        return Err(Error::in_use(volume, format!("a process or a mount is using {}", path.display())));
                    }
                    outcome => outcome.doing(format_args!("unmount {}", path.display()))?,
                },
            }
        }
    }

    pub(in crate::node) async fn any_mount_of(self: &Arc<Self>, id: &VolumeId) -> Result<Option<PathBuf>> {
        let volume = id.to_string();
        self.on_host(move |node| Ok(Actual::read(&volume, &node.ledger)?.anywhere().map(|mount| mount.point.clone())))
            .await
    }

    /// Who, on this node, stands in the way of deleting the volume. A staging mount alone does not.
    pub(in crate::node) async fn user_of(self: &Arc<Self>, id: &VolumeId) -> Result<Option<String>> {
        let volume = id.to_string();
        self.on_host(move |node| {
            let actual = Actual::read(&volume, &node.ledger)?;
            let unexplained = || actual.anywhere().filter(|_| actual.live(Role::Staging).is_empty());
            let point = actual.live(Role::Target).pop().or_else(|| unexplained().map(|mount| mount.point.clone()));
            Ok(point.map(|point| format!("it is mounted at {} on node {}", point.display(), node.name)))
        })
        .await
    }

    /// Undoes a staging that kubelet forgot, and fails unless the volume is then wholly unused.
    pub(in crate::node) async fn release(self: &Arc<Self>, id: &VolumeId) -> Result<()> {
        let released = id.clone();
        self.on_host(move |node| {
            let volume = released.to_string();
            if let Some(target) = Actual::read(&volume, &node.ledger)?.live(Role::Target).first() {
                return Err(published_at(&volume, target));
            }
            for entry in node.ledger.of(&volume) {
                node.unmount_all(&volume, &entry.path)?;
                node.ledger.forget(&volume, &entry.path)?;
            }
            if let Some(mount) = Actual::read(&volume, &node.ledger)?.anywhere() {
                return Err(Error::in_use(&volume, format!("it is mounted at {}", mount.point.display())));
            }
            match Device::find(&released)? {
                Some(device) if device.is_claimed()? => {
                    Err(Error::in_use(&volume, format!("{device} is mounted in another mount namespace")))
                }
                _ => Ok(()),
            }
        })
        .await?;
        self.detach(id).await?;
        loop_device::confirm_detached(id).await
    }

    /// A loop device's number is used again, and its limits would go with it.
    async fn detach(self: &Arc<Self>, id: &VolumeId) -> Result<()> {
        let detached = id.clone();
        self.on_host(move |node| match Device::find(&detached)? {
            Some(device) if !device.is_detaching() => node.throttle.set(&device, &IoLimits::default()),
            _ => Ok(()),
        })
        .await?;
        loop_device::detach_all(id).await
    }
}

fn published_at(volume: &str, target: &Path) -> Error {
    Error::in_use(volume, format!("it is published at {}; unpublish it first", target.display()))
}
