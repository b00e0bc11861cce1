//! Where one volume really is mounted: the kernel's table, read together with the ledger.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use super::ledger::{Entry, Ledger, Role};
use crate::{
    host::{
        device::Device,
        mount_glance::{Glance, glance},
        mount_table::{Mount, MountTable},
    },
    model::{error::ModelError, id::VolumeId, mount_key::MountKey},
    node::error::Result,
    storage::stack::layer::volume_on,
    work::tasks::blocking_with,
};

pub(super) enum Occupant<'a> {
    Nothing,
    ThisVolume(&'a Mount),
    AnotherVolume,
    Foreign(&'a Mount),
}

/// One volume's view of the mount table. The methods block, and paths must have been through `mount_table::resolve`.
pub(super) struct VolumeMounts<'a> {
    volume: &'a MountKey,
    ledger: &'a Ledger,
    table: MountTable,
}

impl<'a> VolumeMounts<'a> {
    pub fn read(volume: &'a MountKey, ledger: &'a Ledger) -> Result<Self> {
        Ok(Self { volume, ledger, table: MountTable::read()? })
    }

    /// Like `read`, and often much quicker, for a caller that asks only about the mount at `mounted`, and expects none
    /// at `free`.
    pub fn read_at(volume: &'a MountKey, ledger: &'a Ledger, mounted: &Path, free: Option<&Path>) -> Result<Self> {
        match (glance(mounted), free.map_or(Glance::Nothing, glance)) {
            (Glance::Writable(mount), Glance::Nothing) => {
                Ok(Self { volume, ledger, table: MountTable::from_iter([mount]) })
            }
            _ => Self::read(volume, ledger),
        }
    }

    pub fn at(&self, path: &Path) -> Occupant<'_> {
        let Some(mount) = self.table.at(path) else { return Occupant::Nothing };
        let noted = self.ledger.at(path).map(|entry| entry.volume);
        match owner_of(mount, noted, self.volume, volume_of) {
            Some(owner) if owner == *self.volume => Occupant::ThisVolume(mount),
            Some(_) => Occupant::AnotherVolume,
            None => Occupant::Foreign(mount),
        }
    }

    pub fn mount_at(&self, path: &Path) -> Option<&Mount> {
        match self.at(path) {
            Occupant::ThisVolume(mount) => Some(mount),
            _ => None,
        }
    }

    /// Whether `wanted` is in place already. Anything else at its path is an error.
    pub fn has(&self, wanted: &Entry, read_only: bool) -> Result<bool> {
        let difference = match self.at(&wanted.path) {
            Occupant::Nothing => return Ok(false),
            Occupant::ThisVolume(mount) => match self.ledger.at(&wanted.path) {
                Some(noted) if noted.is_mount_of(wanted) => return Ok(true),
                Some(noted) if noted.context != wanted.context => return Err(noted.context_mismatch(wanted)),
                None if mount.is_read_only() == read_only => return self.ledger.record(wanted.clone()).map(|()| true),
                _ => "other mount options".into(),
            },
            Occupant::AnotherVolume => "another volume".into(),
            Occupant::Foreign(mount) => format!("a {} filesystem that is not this volume", mount.fs_type),
        };
        Err(ModelError::Exists { what: format!("a mount at {}", wanted.path.display()), difference }.into())
    }

    /// The paths in `role` that have a mount, even if a foreign mount lies on top.
    pub fn live(&self, role: Role) -> Vec<PathBuf> {
        let is_live = |entry: &Entry| matches!(self.at(&entry.path), Occupant::ThisVolume(_) | Occupant::Foreign(_));
        let entries = self.ledger.of(self.volume).into_iter();
        entries.filter(|entry| entry.role == role && is_live(entry)).map(|entry| entry.path).collect()
    }

    /// Where the volume that is staged at `staging` is mounted for pods. The mount table is enough, if the ledger is
    /// lost.
    pub fn holders(&self, staging: &Path) -> Vec<PathBuf> {
        let mut holders = self.live(Role::Target);
        if let Some(staged) = self.mount_at(staging) {
            let is_bound = |mount: &&Mount| {
                mount.device == staged.device && self.ledger.at(&mount.point).is_none() && !mount.is_twin_of(staged)
            };
            holders.extend(self.table.iter().filter(is_bound).map(|mount| mount.point.clone()));
        }
        holders
    }

    /// Any mount of a local volume, whoever made it.
    pub fn anywhere(&self) -> Option<&Mount> {
        self.everywhere().next()
    }

    /// A mount through which a local volume's filesystem can be changed.
    pub fn writable(&self) -> Option<&Mount> {
        self.everywhere().find(|mount| !mount.is_device_node() && !mount.is_read_only())
    }

    fn everywhere(&self) -> impl Iterator<Item = &Mount> {
        let is_ours = |mount: &&Mount| !mount.is_nfs() && volume_of(mount).is_some_and(|id| id == *self.volume);
        self.table.iter().filter(is_ours)
    }
}

/// The volume that a mount belongs to. `noted` is the volume in the ledger, `asked_for` the one that the caller names,
/// and `on_device` asks sysfs.
fn owner_of(
    mount: &Mount,
    noted: Option<MountKey>,
    asked_for: &MountKey,
    on_device: impl FnOnce(&Mount) -> Option<MountKey>,
) -> Option<MountKey> {
    if mount.is_nfs() {
        // With no ledger entry, only the caller can say which volume an NFS mount is.
        noted.or_else(|| asked_for.local_volume().is_none().then(|| asked_for.clone()))
    } else if mount.root.as_os_str().as_encoded_bytes().ends_with(b"//deleted") {
        // The mount is a bind of the device node of a device that has since gone.
        noted
    } else {
        on_device(mount)
    }
}

fn volume_of(mount: &Mount) -> Option<MountKey> {
    volume_on(&Device::of(mount)?).map(MountKey::Own)
}

/// Runs `look` off the runtime, on the volume's mounts as they are now.
pub(super) async fn with_mounts<T: Send + 'static>(
    ledger: &Arc<Ledger>,
    volume: &MountKey,
    look: impl FnOnce(&VolumeMounts) -> Result<T> + Send + 'static,
) -> Result<T> {
    let volume = volume.clone();
    blocking_with(ledger, move |ledger| look(&VolumeMounts::read(&volume, ledger)?)).await
}

pub async fn any_mount_of(ledger: &Arc<Ledger>, id: &VolumeId) -> Result<Option<PathBuf>> {
    with_mounts(ledger, &id.into(), |mounts| Ok(mounts.anywhere().map(|mount| mount.point.clone()))).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::record::Record;

    #[test]
    fn a_device_speaks_for_itself_and_an_nfs_mount_goes_by_its_note() {
        let (local, other) = (MountKey::from(Record::example().id()), MountKey::Static("other".into()));
        let (export, device) = (Mount::example("nfs4", "rw"), Mount::example("ext4", "rw"));
        let on_device = |_: &Mount| Some(local.clone());
        assert_eq!(owner_of(&device, Some(other.clone()), &other, on_device), Some(local.clone()));
        assert_eq!(owner_of(&export, Some(other.clone()), &local, on_device), Some(other.clone()));
        assert_eq!(owner_of(&export, None, &other, on_device), Some(other.clone()));
        assert_eq!(owner_of(&export, None, &local, on_device), None);
        let gone = Mount { root: "/loop0//deleted".into(), ..Mount::example("devtmpfs", "rw") };
        assert_eq!(owner_of(&gone, Some(other.clone()), &local, on_device), Some(other));
    }
}
