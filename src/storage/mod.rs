//! The storage itself: pools of local volumes, and directories on NFS exports.

pub mod capacity;
pub mod file;
pub mod filesystem;
pub mod lvm;
pub mod nfs;

use std::path::{Path, PathBuf};

use async_trait::async_trait;

use self::lvm::unmanaged::Foreigners;
use crate::{
    host::{
        device::Device,
        document::{self, Document},
    },
    model::{
        capability::Content,
        config::PoolConfig,
        error::{Error, Result},
        id::VolumeId,
        label::{Label, Stamp},
        node::{Fullness, Space},
        record::Tenure,
        size::Bytes,
    },
    work::stop::Stop,
};

impl Document for Label {
    const VERSION: u32 = 1;
}

/// A place for local volumes and snapshots. The caller holds the volume's lock, and has made sure of the room.
/// Every method can be repeated after a crash at any point, and none touches storage without this
/// installation's label.
#[async_trait]
pub trait Pool: Send + Sync {
    /// A fresh look at the pool, and at one volume in it. A pool that cannot be read is an error, never empty.
    async fn survey(&self, volume: Option<&VolumeId>) -> Result<Survey>;

    /// Whether it is still the storage that an earlier survey saw, as far as that is quick to tell.
    async fn is_as_surveyed(&self, _earlier: &Survey) -> bool {
        true
    }

    /// One volume, without a look at the rest.
    async fn find(&self, id: &VolumeId) -> Result<Option<Stored>>;

    /// Everything in it that has this installation's label.
    async fn inventory(&self) -> Result<Vec<Found>>;

    /// The volumes that can still be read whole.
    async fn intact(&self) -> Result<Vec<VolumeId>>;

    /// Takes up a new config for the same storage.
    fn retune(&self, config: &PoolConfig);

    /// Puts disks that have been added to its config to use. It costs nothing when there are none.
    async fn absorb_disks(&self) -> Result<()> {
        Ok(())
    }

    /// What others have made in it, for a pool that can have such things.
    fn foreigners(&self) -> Option<Foreigners<'_>> {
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
    fn copying(&self, apart: bool) -> Copying;

    /// Fixes the point in time of a copy: what is written to the source afterwards does not reach it.
    async fn cut(&self, cut: &Cut) -> Result<()>;

    /// Completes a copy that goes through a snapshot. `Error::CopyLost` means that it never can be.
    async fn fill(&self, _source: &VolumeId, _id: &VolumeId, _: Bytes, _: Content, _: &Stop) -> Result<()> {
        Ok(())
    }

    /// Drops whatever was set up on the side for a copy or a growth.
    async fn tidy(&self, _id: &VolumeId) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Survey {
    /// Differs for other storage at the same path or under the same name.
    pub identity: String,
    pub space: Space,
    pub fullness: Fullness,
    /// Why the pool takes no new volumes, whatever their size.
    pub problem: Option<String>,
    pub lacks_a_disk: bool,
    pub outlook: Outlook,
    /// Whether a new volume may show something of an earlier one.
    pub has_residue: bool,
    /// The room for temporary snapshots, where that is not part of `space`.
    pub room_beside: Option<Bytes>,
    pub volume: Option<Stored>,
}

/// What pods' writes can do to a pool before the next look at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outlook {
    Steady,
    /// Fast writers could fill it, so this survey never stands in for a later one.
    Fleeting,
    /// It is nearly full already, so it should also be looked at often.
    Strained,
}

/// A volume's size, and the parts of its label that decide what may be written to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stored {
    pub size: Bytes,
    pub nonce: String,
    pub unfinished: bool,
    pub used: bool,
    pub reopened_at: Option<i64>,
}

impl Stored {
    /// Whether it holds what pods wrote. An agent of 0.1.0 that reopens a volume leaves `used` set.
    pub fn holds_users_data(&self) -> bool {
        self.used && !self.unfinished
    }
}

pub struct Found {
    pub label: Label,
    /// `None` if there is only the label.
    pub size: Option<Bytes>,
}

/// How a pool copies, which decides what the agent must do around the cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copying {
    /// Device-mapper makes the copy in one step.
    Shared,
    /// The copy is allocated first, and filled from a temporary snapshot that needs room of its own.
    ThroughSnapshot,
    /// The cut is the whole copy, and writes must be held back until it is done.
    WholeFile,
}

#[derive(Clone)]
pub struct Cut {
    pub source: VolumeId,
    pub label: Label,
    pub content: Content,
    pub copying: Copying,
    pub size: Bytes,
    /// Room for the temporary snapshot.
    pub scratch: Bytes,
    /// The source is a raw device that a pod may be writing to, and nothing holds it back.
    pub live: bool,
    /// The copy is to share no blocks with its source.
    pub split: bool,
    pub stop: Stop,
}

/// The labels in a directory that are this installation's. A file that is no label is someone else's. It blocks.
fn labels_in(directory: &Path, installation: &str) -> Result<Vec<(PathBuf, Label)>> {
    let mut labels = Vec::new();
    for path in document::list(directory)? {
        match document::read::<Label>(&path) {
            Ok(label) => {
                labels.extend(label.filter(|label| label.installation == installation).map(|label| (path, label)));
            }
            Err(error @ Error::Unreadable { .. }) => tracing::debug!("{error}"),
            Err(error) => return Err(error),
        }
    }
    Ok(labels)
}
