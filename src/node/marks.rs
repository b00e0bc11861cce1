//! The format mark: the only thing that permits zeroing or formatting a volume.
//!
//! It is a file on the node and not a field of the record, because restoring etcd would bring a spent mark back.
//! Restoring the state directory can do the same, so the storage's own label has a veto.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use serde::{Deserialize, Serialize};

use super::{error::Result, pools::Pools};
use crate::{
    host::{
        document::{self, Document},
        error::IoContext,
    },
    model::{id::VolumeId, size::Bytes},
    store::Store,
    work::tasks::{blocking, locked},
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
    /// The storage's label says so too.
    #[serde(default)]
    pub stamped: bool,
    /// The mode that the new filesystem's root has yet to be given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_mode: Option<u32>,
    /// The latest leave to overwrite it that has been used. Neither that nor an earlier one reopens it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reopened_at: Option<i64>,
}

impl Mark {
    pub fn new(state: MarkState, nonce: String) -> Self {
        Self { state, nonce, fitted: None, staged: false, stamped: false, root_mode: None, reopened_at: None }
    }
}

impl Document for Mark {
    const VERSION: u32 = 1;
}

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
