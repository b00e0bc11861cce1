//! The storage itself: pools of local volumes, and directories on NFS exports.

mod capacity;
mod file;
mod label;
mod lvm;
pub mod nfs;

use async_trait::async_trait;
pub use file::FilePool;
pub use label::Label;
pub use lvm::{Lvm, LvmPool};

use crate::{
    host::device::Device,
    model::{error::Result, id::VolumeId, node::Space, size::Bytes},
};

/// A place for local volumes. The caller holds the volume's lock, and the pool's from `survey` to `allocate`.
/// Every method can be repeated after a crash at any point, and none touches storage without this
/// installation's label.
#[async_trait]
pub trait Pool: Send + Sync {
    /// A fresh look at the pool, and at one volume in it. A pool that cannot be read is an error, never empty.
    async fn survey(&self, volume: Option<&VolumeId>) -> Result<Survey>;

    /// Storage and label appear together or not at all.
    async fn allocate(&self, label: &Label, size: Bytes) -> Result<()>;

    /// Makes the volume's device exist.
    async fn attach(&self, id: &VolumeId) -> Result<Device>;

    /// Removes a volume that nothing is using. False if it was not there.
    async fn remove(&self, id: &VolumeId) -> Result<bool>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    /// Differs for other storage at the same path or under the same name.
    pub identity: String,
    pub space: Space,
    /// Why the pool takes no new volumes, whatever their size.
    pub problem: Option<String>,
    pub residue: Residue,
    pub volume: Option<Stored>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub size: Bytes,
    pub nonce: String,
}

/// What a new volume may show of earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residue {
    None,
    /// A thin pool whose zeroing is off: the unwritten rest of a chunk that was written to.
    InPartChunks,
    Anywhere,
}
