//! A filesystem or a volume group, and the pools of this node that take their space from it.

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex, Weak},
};

use tokio::sync::Semaphore;

use crate::{
    host::mount_table::MountTable,
    model::config::{Backing, DrawsOn},
    work::tasks::locked,
};

/// Equal for pools that draw on the same free space.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum SpaceId {
    Filesystem(String),
    VolumeGroup(String),
}

impl SpaceId {
    /// Blocks.
    pub fn of(backing: &Backing) -> Self {
        match backing.draws_on() {
            DrawsOn::VolumeGroup(name) => Self::VolumeGroup(name.into()),
            DrawsOn::Filesystem(path) => {
                Self::Filesystem(filesystem_of(path).unwrap_or_else(|| path.display().to_string()))
            }
        }
    }
}

/// Names the filesystem that `directory` is on. The mount table gives all subvolumes of a btrfs one device number,
/// which a stat does not. Datasets of ZFS each have their own, and yet share their zpool's space.
fn filesystem_of(directory: &Path) -> Option<String> {
    let table = MountTable::read().ok()?;
    let mount = table.above(&directory.ancestors().find_map(|path| fs::canonicalize(path).ok())?)?;
    let zpool = mount.source.iter().next().filter(|_| mount.fs_type == "zfs");
    Some(zpool.map_or_else(|| mount.device.clone(), |name| name.to_string_lossy().into()))
}

/// The pools, of type `P`, that draw on one filesystem or volume group.
pub struct SharedSpace<P> {
    /// Only a filesystem has a shared gate. LVM hands out a group's extents at once, so no two pools can be given the
    /// same.
    gate: Option<Arc<Gate>>,
    pools: Mutex<Vec<Weak<P>>>,
}

impl<P> SharedSpace<P> {
    pub fn new(id: &SpaceId) -> Arc<Self> {
        Arc::new(Self { gate: matches!(id, SpaceId::Filesystem(_)).then(Gate::new), pools: Mutex::default() })
    }

    pub(super) fn is_filesystem(&self) -> bool {
        self.gate.is_some()
    }

    pub(super) fn gate(&self) -> Arc<Gate> {
        self.gate.clone().unwrap_or_else(Gate::new)
    }

    pub(super) fn add(&self, pool: &Arc<P>) {
        let mut pools = locked(&self.pools);
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(pool));
    }

    pub(super) fn pools(&self) -> Vec<Arc<P>> {
        locked(&self.pools).iter().filter_map(Weak::upgrade).collect()
    }
}

/// How many new volumes a pool works on at once, so that their records and marks are written while LVM is busy.
pub(super) const PERMITS: u32 = 4;

/// Orders the work that takes space. Pools on one filesystem share a gate.
pub(super) struct Gate {
    pub admission: tokio::sync::Mutex<()>,
    pub permits: Semaphore,
}

impl Gate {
    fn new() -> Arc<Self> {
        Arc::new(Self { admission: tokio::sync::Mutex::default(), permits: Semaphore::new(PERMITS as usize) })
    }
}
