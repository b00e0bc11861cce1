//! The format mark: the only thing that permits zeroing or formatting a volume.
//!
//! It is a file on the node and not a field of the record, because restoring etcd would bring a spent mark back.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{
    host::document::{self, Document},
    model::{
        error::{IoContext, Result},
        id::VolumeId,
        size::Bytes,
    },
    work::blocking,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MarkState {
    /// Being zeroed or copied into. That may be redone; the volume may not be used.
    Filling,
    /// Empty. It may be formatted, unless it turns out to hold something.
    Blank,
    /// mkfs has started, and nobody has seen its result. It may run again.
    Formatting,
    /// It may hold data. Cistern never writes to it again, unless its owner makes it a mirror.
    Closed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub state: MarkState,
    /// The mark counts only for storage whose label has the same nonce.
    pub nonce: String,
    /// The size of device that the filesystem was last made or grown to fill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fitted: Option<Bytes>,
    /// It has been staged, whatever a record that etcd has taken back in time may say.
    #[serde(default)]
    pub staged: bool,
    /// The mode that the new filesystem's root has yet to be given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_mode: Option<u32>,
    /// The latest leave to overwrite it that has been used. Neither that nor an earlier one reopens it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reopened_at: Option<i64>,
}

impl Mark {
    pub fn new(state: MarkState, nonce: String) -> Self {
        Self { state, nonce, fitted: None, staged: false, root_mode: None, reopened_at: None }
    }
}

impl Document for Mark {
    const VERSION: u32 = 1;
}

pub struct Marks(PathBuf);

impl Marks {
    pub fn open(directory: PathBuf) -> Result<Self> {
        document::open_directory(&directory)?;
        document::sync_parent::<Mark>(&directory).doing("flush the state directory")?;
        Ok(Self(directory))
    }

    pub async fn read(&self, id: &VolumeId) -> Result<Option<Mark>> {
        let path = self.path(id);
        // A writer may have died between its rename and its fsync. Nothing is done on a mark that could still revert.
        blocking(move || {
            document::sync_parent::<Mark>(&path).doing("flush the format marks").and_then(|()| document::read(&path))
        })
        .await
    }

    /// Unlike `read` it flushes nothing, and so may only prompt a closer look. It blocks.
    pub fn fitted(&self, id: &VolumeId) -> Result<Option<Bytes>> {
        Ok(document::read::<Mark>(&self.path(id))?.and_then(|mark| mark.fitted))
    }

    /// Returns once the mark would survive a power cut.
    pub async fn write(&self, id: &VolumeId, mark: Mark) -> Result<Mark> {
        let path = self.path(id);
        blocking(move || document::write(&path, &mark).map(|()| mark)).await
    }

    /// With no mark, as on a node that the disks were moved to, it writes one that permits nothing.
    pub async fn note_staging(&self, id: &VolumeId) -> Result<()> {
        match self.read(id).await?.unwrap_or(Mark::new(MarkState::Closed, String::new())) {
            Mark { staged: true, .. } => Ok(()),
            mark => self.write(id, Mark { staged: true, ..mark }).await.map(drop),
        }
    }

    pub async fn remove(&self, id: &VolumeId) -> Result<()> {
        let path = self.path(id);
        blocking(move || document::remove::<Mark>(&path)).await
    }

    fn path(&self, id: &VolumeId) -> PathBuf {
        self.0.join(format!("{id}.json"))
    }
}
