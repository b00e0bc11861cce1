//! What Cistern meant to put at each path, written before it mounts.
//!
//! The kernel says what is mounted. The ledger adds what the kernel cannot: which mount is the staging one,
//! whose an NFS mount is, and which options were asked for.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Mutex,
};

use serde::{Deserialize, Serialize};

use crate::{
    host::document::{self, Document},
    model::{error::Result, id::digest},
    work::locked,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Role {
    Staging,
    /// Nothing is mounted on a block volume's staging path.
    BlockStaging,
    Target,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub path: PathBuf,
    pub volume: String,
    pub role: Role,
    /// A fingerprint of the mount options.
    pub options: String,
}

impl Document for Entry {
    const VERSION: u32 = 1;
    /// A power cut takes the mounts with it.
    const DURABLE: bool = false;
}

/// Its methods block.
pub struct Ledger {
    directory: PathBuf,
    entries: Mutex<HashMap<PathBuf, Entry>>,
}

impl Ledger {
    pub fn open(directory: PathBuf) -> Result<Self> {
        let mut entries = HashMap::new();
        for file in document::list(&directory)? {
            match document::read::<Entry>(&file) {
                Ok(entry) => entries.extend(entry.map(|entry| (entry.path.clone(), entry))),
                Err(error) => tracing::warn!("passing over a note that was cut short: {error}"),
            }
        }
        Ok(Self { directory, entries: Mutex::new(entries) })
    }

    pub fn at(&self, path: &Path) -> Option<Entry> {
        locked(&self.entries).get(path).cloned()
    }

    pub fn of(&self, volume: &str) -> Vec<Entry> {
        locked(&self.entries).values().filter(|entry| entry.volume == volume).cloned().collect()
    }

    pub fn record(&self, entry: Entry) -> Result<()> {
        document::write(&self.file(&entry.path), &entry)?;
        locked(&self.entries).insert(entry.path.clone(), entry);
        Ok(())
    }

    /// Leaves alone an entry that is another volume's.
    pub fn forget(&self, volume: &str, path: &Path) -> Result<()> {
        if self.at(path).is_none_or(|entry| entry.volume == volume) {
            document::remove::<Entry>(&self.file(path))?;
            locked(&self.entries).remove(path);
        }
        Ok(())
    }

    fn file(&self, path: &Path) -> PathBuf {
        self.directory.join(format!("{}.json", digest(&[&path.to_string_lossy()])))
    }
}
