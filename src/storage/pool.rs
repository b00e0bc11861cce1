//! The interface that every type of local pool implements.

use std::{path::PathBuf, time::Duration};

use async_trait::async_trait;

use super::{
    copy::{CopyMethod, CopyRequest},
    error::Result,
    lvm::unmanaged::UnmanagedLvs,
    pool_status::{Examination, Inventory, PoolStatus, StoredVolume},
};
use crate::{
    host::device::Device,
    model::{
        capability::Content,
        claim::Tenure,
        config::PoolConfig,
        error::ModelError,
        id::VolumeId,
        label::{Label, Stamp},
        size::Bytes,
    },
    work::stop::Stop,
};

/// A place for local volumes and snapshots. The caller holds the volume's lock, and has reserved the space. Every
/// method can be repeated after a crash at any point, and none touches storage without this installation's label.
#[async_trait]
pub trait Pool: Send + Sync {
    /// Describes, for `cistern doctor`, what the agent would find or create. Changes nothing.
    async fn examine(&self) -> Result<Examination>;

    /// Called once, when the agent takes the pool into use. Blocks.
    fn prepare(&self) -> Result<()> {
        Ok(())
    }

    /// Does the pool's own background work for as long as it is polled, and calls `on_change` after work that may have
    /// changed its status. Must not wait for an admission.
    async fn maintain(&self, _on_change: &(dyn Fn() + Sync)) {}

    /// Reads the state of the pool, and of one volume in it. A pool that cannot be read is an error, never empty.
    async fn status(&self, volume: Option<&VolumeId>) -> Result<PoolStatus>;

    /// Whether the pool is still the storage that an earlier status check saw, as far as that is quick to tell.
    async fn is_unchanged_since(&self, _earlier: &PoolStatus) -> bool {
        true
    }

    /// Looks up one volume, without measuring the pool.
    async fn find(&self, id: &VolumeId) -> Result<Option<StoredVolume>>;

    /// Everything in the pool that has this installation's label, or one that cannot be read.
    async fn inventory(&self) -> Result<Inventory>;

    /// Replaces a damaged label. Any other is left as it is.
    async fn mend(&self, label: &Label) -> Result<()>;

    /// The volumes that can still be read whole.
    async fn intact(&self) -> Result<Vec<VolumeId>>;

    /// Applies a new config for the same storage.
    fn reconfigure(&self, config: &PoolConfig);

    /// Puts to use the disks that have been added to the pool's config. Costs nothing when there are none.
    async fn add_new_disks(&self) -> Result<()> {
        Ok(())
    }

    /// The LVs that others have created in the pool; `None` for a file pool.
    fn unmanaged_lvs(&self) -> Option<UnmanagedLvs<'_>> {
        None
    }

    async fn set_tenure(&self, id: &VolumeId, tenure: Tenure) -> Result<()>;

    async fn stamp(&self, id: &VolumeId, stamp: Stamp) -> Result<()>;

    /// Sets or clears `unfinished` on the volume's label. Setting it clears `used`, in the same write.
    async fn set_unfinished(&self, id: &VolumeId, unfinished: bool) -> Result<()>;

    /// Creates a volume. Storage and label appear together or not at all. Fails if the volume exists.
    async fn allocate(&self, label: &Label, size: Bytes) -> Result<()>;

    /// Activates or attaches the volume, and returns its device.
    async fn attach(&self, id: &VolumeId) -> Result<Device>;

    /// The device or the file that has the volume's bytes.
    async fn locate(&self, id: &VolumeId) -> Result<PathBuf> {
        Ok(self.attach(id).await?.path())
    }

    /// Whether volumes take space only as they are written. Any other pool wipes a volume before it frees its space.
    fn is_sparse(&self) -> bool {
        true
    }

    /// Whether the volumes are thin devices, whose pool's metadata says where they differ.
    fn tracks_changes(&self) -> bool {
        false
    }

    /// Grows the volume to `size`. A block volume gains only zeros.
    async fn grow(&self, id: &VolumeId, size: Bytes, content: Content, stop: &Stop) -> Result<()>;

    /// Removes a volume that nothing is using. Returns true if it is known to be gone now, and false if it was not
    /// there. `blank_nonce` is the nonce of a mark which says that the volume holds nothing that needs wiping.
    async fn remove(&self, id: &VolumeId, blank_nonce: Option<&str>) -> Result<bool>;

    /// Whether the pool's volumes can be legs of a replicated volume.
    fn takes_legs(&self) -> bool {
        false
    }

    /// The device for the replica metadata of a leg, which is made if it does not exist.
    async fn attach_leg_metadata(&self, id: &VolumeId) -> Result<Device> {
        Err(ModelError::wrong_use(id, "only an LVM pool can hold a leg").into())
    }

    async fn has_leg_metadata(&self, _id: &VolumeId) -> Result<bool> {
        Ok(false)
    }

    async fn remove_leg_metadata(&self, _id: &VolumeId) -> Result<()> {
        Ok(())
    }

    /// How the pool makes a copy. `apart` is true if the copy must share no blocks, or if its source is
    /// suspended with a group.
    fn copying(&self, apart: bool) -> CopyMethod;

    /// Fails if `snapshot` would run out of room. If `is_timed`, also returns about how long it would take. Freezes
    /// nothing.
    async fn rehearse(&self, _request: &CopyRequest, _is_timed: bool) -> Result<Duration> {
        Ok(Duration::ZERO)
    }

    /// Fixes the point in time of a copy: what is written to the source afterwards does not reach it.
    async fn snapshot(&self, request: &CopyRequest) -> Result<()>;

    /// Completes a copy that goes through a snapshot. `StorageError::CopyLost` means that it can never be completed.
    async fn fill(&self, _source: &VolumeId, _id: &VolumeId, _: Bytes, _: Content, _: &Stop) -> Result<()> {
        Ok(())
    }

    /// Removes the temporary LVs of a copy or a growth.
    async fn tidy(&self, _id: &VolumeId) -> Result<()> {
        Ok(())
    }
}
