//! Keeps the format marks in the state directory. A mark that has been written or read here survives a power cut.

pub mod mark;
pub mod rules;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use self::mark::{Mark, MarkState};
use super::{error::Result, pools::Pools};
use crate::{
    host::{document, error::IoContext},
    model::{id::VolumeId, size::Bytes},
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
    pub fn open(directory: PathBuf, pools: Arc<Pools>, store: Arc<dyn Store>) -> Result<Self> {
        document::open_directory(&directory)?;
        document::sync_parent::<Mark>(&directory).doing("flush the state directory")?;
        Ok(Self { directory, pools, store, trusted: Mutex::default() })
    }

    /// An open mark reads as closed if the storage says that it has been used.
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

    async fn is_used(&self, id: &VolumeId) -> Result<bool> {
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
        Ok(outcome?)
    }

    /// For a caller that has the storage's label, and heeds it.
    pub async fn read_unchecked(&self, id: &VolumeId) -> Result<Option<Mark>> {
        let path = self.path(id);
        // A writer may have died between its rename and its fsync. Nothing is done on a mark that could still revert.
        Ok(blocking(move || {
            document::sync_parent::<Mark>(&path).doing("flush the format marks").and_then(|()| document::read(&path))
        })
        .await?)
    }

    /// Unlike `read` it flushes nothing, and so may only prompt a closer look. It blocks.
    pub fn fitted(&self, id: &VolumeId) -> Result<Option<Bytes>> {
        Ok(document::read::<Mark>(&self.path(id))?.and_then(|mark| mark.fitted))
    }

    /// Like `fitted`, it flushes and checks nothing, and so must permit no write to the volume.
    pub async fn peek(&self, id: &VolumeId) -> Result<Option<Mark>> {
        let path = self.path(id);
        Ok(blocking(move || document::read(&path)).await?)
    }

    /// Returns once the mark would survive a power cut.
    pub async fn write(&self, id: &VolumeId, mark: Mark) -> Result<Mark> {
        let path = self.path(id);
        locked(&self.trusted).remove(id);
        let mark = blocking(move || document::write(&path, &mark).map(|()| mark)).await?;
        if mark.state != MarkState::Closed && !mark.staged {
            locked(&self.trusted).insert(id.clone(), mark.clone());
        }
        Ok(mark)
    }

    pub async fn remove(&self, id: &VolumeId) -> Result<()> {
        let path = self.path(id);
        locked(&self.trusted).remove(id);
        Ok(blocking(move || document::remove::<Mark>(&path)).await?)
    }

    fn path(&self, id: &VolumeId) -> PathBuf {
        self.directory.join(format!("{id}.json"))
    }
}
