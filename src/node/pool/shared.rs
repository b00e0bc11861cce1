//! A filesystem or a volume group, and the pools of this node that take their space from it.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex, Weak},
};

use super::{Gate, NamedPool};
use crate::{
    host::mount_table::MountTable,
    model::{config::Backing, size::Bytes},
    work::tasks::locked,
};

/// Equal for pools that draw on the same free space.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum SpaceId {
    Filesystem(String),
    VolumeGroup(String),
}

impl SpaceId {
    /// It blocks.
    pub fn of(backing: &Backing) -> Self {
        match backing {
            Backing::Thick { volume_group, .. } | Backing::Thin { volume_group, .. } => {
                Self::VolumeGroup(volume_group.clone())
            }
            Backing::File { path, .. } => {
                Self::Filesystem(filesystem_of(path).unwrap_or_else(|| path.display().to_string()))
            }
        }
    }
}

/// The mount table gives all subvolumes of a btrfs one device number, which a stat does not. Datasets of ZFS each have
/// their own, and yet share their zpool's space.
fn filesystem_of(directory: &Path) -> Option<String> {
    let table = MountTable::read().ok()?;
    let mount = table.above(&directory.ancestors().find_map(|path| fs::canonicalize(path).ok())?)?;
    let zpool = mount.source.iter().next().filter(|_| mount.fs_type == "zfs");
    Some(zpool.map_or_else(|| mount.device.clone(), |name| name.to_string_lossy().into()))
}

pub struct SharedSpace {
    /// Only a filesystem has one. LVM hands out a group's extents at once, so no two pools can be given the same.
    gate: Option<Arc<Gate>>,
    pools: Mutex<Vec<Weak<NamedPool>>>,
}

impl SharedSpace {
    pub fn new(id: &SpaceId) -> Arc<Self> {
        Arc::new(Self { gate: matches!(id, SpaceId::Filesystem(_)).then(Gate::new), pools: Mutex::default() })
    }

    pub(super) fn is_filesystem(&self) -> bool {
        self.gate.is_some()
    }

    pub(super) fn gate(&self) -> Arc<Gate> {
        self.gate.clone().unwrap_or_else(Gate::new)
    }

    pub(super) fn add(&self, pool: &Arc<NamedPool>) {
        let mut pools = locked(&self.pools);
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(pool));
    }

    /// Those that are in the config.
    pub(super) fn pools(&self) -> Vec<Arc<NamedPool>> {
        locked(&self.pools).iter().filter_map(Weak::upgrade).filter(|pool| !pool.dropped.is_cancelled()).collect()
    }

    /// The free extents of a group that its thick pool has promised, which a thin pool must not grow into.
    pub fn promised_extents(&self) -> Bytes {
        let promised = |pool: &Arc<NamedPool>| match pool.config.borrow().backing {
            Backing::Thick { layout, .. } => pool.pending().times(if layout.raid.is_some() { 2.0 } else { 1.0 }),
            _ => Bytes(0),
        };
        self.pools().iter().map(promised).sum()
    }
}
