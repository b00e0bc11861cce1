//! The storage itself: pools of local volumes, directories on NFS exports, device stacks and filesystems.
//!
//! Runs in the node agent, and never calls the API server. Every operation can be repeated after a crash. Only storage
//! with this installation's label is changed, unless it is being imported.

pub mod blank_disks;
pub mod capacity;
pub mod copy;
pub mod error;
mod file;
pub mod filesystem;
mod label_file;
pub mod lvm;
pub mod mount;
pub mod nfs;
pub mod pool;
pub mod pool_status;
pub mod replica;
pub mod stack;
pub mod throttle;

use std::sync::Arc;

use tokio::sync::Notify;

use self::{
    file::FilePool,
    lvm::{executor::Lvm, group::VolumeGroup, thick::ThickPool, thin::ThinPool, wipe::Wiper},
    pool::Pool,
};
use crate::model::{
    config::{Backing, PoolConfig},
    size::Bytes,
};

/// What a pool needs to know about the node that it is on.
pub struct PoolSite {
    installation: String,
    /// The host's programs are in another mount namespace.
    pub in_pod: bool,
    pub lvm: Lvm,
}

impl PoolSite {
    /// Blocks.
    pub fn detect(installation: &str, in_pod: bool) -> Self {
        Self { installation: installation.into(), in_pod, lvm: Lvm::detect(in_pod) }
    }

    /// The pool that `config` describes. No storage is touched yet. `withheld` says how much of the pool's volume group
    /// other pools have promised.
    pub fn pool(&self, config: &PoolConfig, withheld: impl Fn() -> Bytes + Send + Sync + 'static) -> Arc<dyn Pool> {
        let group = |name| VolumeGroup::new(self.lvm.clone(), name, config.devices.clone(), &self.installation);
        match config.backing.clone() {
            Backing::Thick { volume_group, .. } => Arc::new(ThickPool {
                group: group(volume_group),
                config: config.clone().into(),
                wiper: Wiper::default(),
            }),
            Backing::Thin { volume_group, thin_pool: name } => Arc::new(ThinPool {
                group: group(volume_group),
                name,
                config: config.clone().into(),
                withheld: Box::new(withheld),
                unmeasured: Notify::new(),
            }),
            Backing::File { path, .. } => {
                Arc::new(FilePool::new(config.clone(), path, &self.installation, self.in_pod))
            }
        }
    }
}
