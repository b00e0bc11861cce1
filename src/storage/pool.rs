//! The interface that every type of local pool implements.

use std::path::PathBuf;

use async_trait::async_trait;

use super::{
    copy::{CopyMethod, CopyRequest},
    error::Result,
    lvm::unmanaged::UnmanagedLvs,
    pool_status::{LabelledVolume, PoolStatus, StoredVolume},
};
use crate::{
    host::device::Device,
    model::{
        capability::Content,
        claim::Tenure,
        config::PoolConfig,
        id::VolumeId,
        label::{Label, Stamp},
        size::Bytes,
    },
    work::stop::Stop,
};

/// A place for local volumes and snapshots. The caller holds the volume's lock, and has made sure of the room.
/// Every method can be repeated after a crash at any point, and none touches storage without this
/// installation's label.
#[async_trait]
pub trait Pool: Send + Sync {
    /// A fresh look at the pool, and at one volume in it. A pool that cannot be read is an error, never empty.
    async fn status(&self, volume: Option<&VolumeId>) -> Result<PoolStatus>;

    /// Whether it is still the storage that an earlier status check saw, as far as that is quick to tell.
    async fn is_unchanged_since(&self, _earlier: &PoolStatus) -> bool {
        true
    }

    /// One volume, without a look at the rest.
    async fn find(&self, id: &VolumeId) -> Result<Option<StoredVolume>>;

    /// Everything in it that has this installation's label.
    async fn inventory(&self) -> Result<Vec<LabelledVolume>>;

    /// The volumes that can still be read whole.
    async fn intact(&self) -> Result<Vec<VolumeId>>;

    /// Takes up a new config for the same storage.
    fn reconfigure(&self, config: &PoolConfig);

    /// Puts disks that have been added to its config to use. It costs nothing when there are none.
    async fn add_new_disks(&self) -> Result<()> {
        Ok(())
    }

    /// What others have made in it, for a pool that can have such things.
    fn unmanaged_lvs(&self) -> Option<UnmanagedLvs<'_>> {
        None
    }

    async fn set_tenure(&self, id: &VolumeId, tenure: Tenure) -> Result<()>;

    async fn stamp(&self, id: &VolumeId, stamp: Stamp) -> Result<()>;

    /// Sets or clears `unfinished` on the volume's label. Setting it clears `used`, in the same write.
    async fn set_unfinished(&self, id: &VolumeId, unfinished: bool) -> Result<()>;

    /// Storage and label appear together or not at all. It fails if the volume exists.
    async fn allocate(&self, label: &Label, size: Bytes) -> Result<()>;

    /// Makes the volume's device exist.
    async fn attach(&self, id: &VolumeId) -> Result<Device>;

    /// The device or the file that has the volume's bytes.
    async fn locate(&self, id: &VolumeId) -> Result<PathBuf> {
        Ok(self.attach(id).await?.path())
    }

    /// Whether its volumes are devices of a thin pool, whose metadata says where they differ.
    fn tracks_changes(&self) -> bool {
        false
    }

    /// A block volume gains only zeros.
    async fn grow(&self, id: &VolumeId, size: Bytes, content: Content, stop: &Stop) -> Result<()>;

    /// Removes a volume that nothing is using. False if it was not there.
    async fn remove(&self, id: &VolumeId, stop: &Stop) -> Result<bool>;

    /// A copy is made `apart` if it is to share no blocks, or is cut while its source is held along with others.
    fn copying(&self, apart: bool) -> CopyMethod;

    /// Fixes the point in time of a copy: what is written to the source afterwards does not reach it.
    async fn snapshot(&self, request: &CopyRequest) -> Result<()>;

    /// Completes a copy that goes through a snapshot. `Error::CopyLost` means that it never can be.
    async fn fill(&self, _source: &VolumeId, _id: &VolumeId, _: Bytes, _: Content, _: &Stop) -> Result<()> {
        Ok(())
    }

    /// Drops whatever was set up on the side for a copy or a growth.
    async fn tidy(&self, _id: &VolumeId) -> Result<()> {
        Ok(())
    }
}
