//! Keeps the format marks in the agent's state directory. Runs on every node.
//!
//! A mark that `write` or `read` has returned survives a power cut.

pub mod mark;
pub mod rules;
pub mod usage;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use self::mark::{Mark, MarkState};
use super::{error::Result, pools::Pools};
use crate::{
    host::{
        document,
        error::{HostError, IoContext},
    },
    model::{id::VolumeId, size::Bytes},
    storage::error::StorageError,
    store::Store,
    work::tasks::{blocking, locked},
};

pub struct Marks {
    directory: PathBuf,
    pools: Arc<Pools>,
    store: Arc<dyn Store>,
    /// The open marks that this process has written, or has checked against their storage.
    trusted: Mutex<HashMap<VolumeId, Mark>>,
}

impl Marks {
    pub fn open(directory: PathBuf, pools: Arc<Pools>, store: Arc<dyn Store>) -> Result<Self, HostError> {
        document::open_directory(&directory)?;
        document::sync_parent::<Mark>(&directory).doing("flush the state directory")?;
        Ok(Self { directory, pools, store, trusted: Mutex::default() })
    }

    /// Reads the mark. An open mark reads as closed if the storage's label says that the volume has been used.
    pub async fn read(&self, id: &VolumeId) -> Result<Option<Mark>> {
        let Some(mark) = self.read_unchecked(id).await? else { return Ok(None) };
        if mark.state == MarkState::Closed || locked(&self.trusted).get(id) == Some(&mark) {
            return Ok(Some(mark));
        }
        if self.is_used(id).await? {
            tracing::warn!(volume = %id, "its format mark is older than its first use; was the state directory restored?");
            return Ok(Some(Mark { state: MarkState::Closed, staged: true, ..mark }));
        }
        locked(&self.trusted).insert(id.clone(), mark.clone());
        Ok(Some(mark))
    }

    async fn is_used(&self, id: &VolumeId) -> Result<bool, StorageError> {
        let pools = match self.store.cache().find(id) {
            Some(record) => vec![self.pools.of(&record)?],
            None => self.pools.all(),
        };
        let mut outcome = Ok(false);
        for pool in pools {
            match pool.storage.find(id).await {
                Ok(Some(stored)) => return Ok(stored.holds_users_data()),
                Ok(None) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome
    }

    /// Reads the mark without checking it against the storage's label. The caller must heed that label itself.
    pub async fn read_unchecked(&self, id: &VolumeId) -> Result<Option<Mark>, HostError> {
        let path = self.path(id);
        // A writer may have died between its rename and its fsync. Nothing is done on a mark that could still revert.
        blocking(move || {
            document::sync_parent::<Mark>(&path).doing("flush the format marks")?;
            read_file(&path)
        })
        .await
    }

    /// The size that the filesystem was last fitted to. Flushes nothing, so the answer may only prompt a closer look.
    /// Blocks.
    pub fn fitted(&self, id: &VolumeId) -> Result<Option<Bytes>, HostError> {
        Ok(read_file(&self.path(id))?.and_then(|mark| mark.fitted))
    }

    /// Reads the mark without flushing or checking it, so the answer must permit no write to the volume.
    pub async fn peek(&self, id: &VolumeId) -> Result<Option<Mark>, HostError> {
        let path = self.path(id);
        blocking(move || read_file(&path)).await
    }

    /// Writes the mark, and returns once it would survive a power cut.
    pub async fn write(&self, id: &VolumeId, mark: Mark) -> Result<Mark> {
        let path = self.path(id);
        locked(&self.trusted).remove(id);
        let mark = blocking(move || document::write(&path, &mark).map(|()| mark)).await?;
        if mark.state != MarkState::Closed && !mark.staged {
            locked(&self.trusted).insert(id.clone(), mark.clone());
        }
        Ok(mark)
    }

    pub async fn remove(&self, id: &VolumeId) -> Result<(), HostError> {
        let path = self.path(id);
        locked(&self.trusted).remove(id);
        blocking(move || document::remove::<Mark>(&path)).await
    }

    /// What is wrong with the marks that cannot be read. Blocks.
    pub fn unreadable(&self) -> Result<Vec<HostError>, HostError> {
        document::unreadable::<Mark>(&self.directory)
    }

    fn path(&self, id: &VolumeId) -> PathBuf {
        self.directory.join(format!("{id}.json"))
    }
}

/// A damaged mark counts as a lost one, which permits no write and keeps no pod from its data.
fn read_file(path: &Path) -> Result<Option<Mark>, HostError> {
    match document::read(path) {
        Err(error @ HostError::Unreadable { .. }) => {
            tracing::warn!("{error}");
            Ok(None)
        }
        read => read,
    }
}
