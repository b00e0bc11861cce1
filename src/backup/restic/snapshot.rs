//! A restic snapshot: the file that names a tree, and whose presence makes a backup exist.

use serde::{Deserialize, Serialize};

use super::{id::Id, repository::Repository, tree::Time};
use crate::{
    backup::error::{BackupError, Result},
    work::pipeline,
};

pub const SNAPSHOTS: &str = "snapshots";
const DOWNLOADS: usize = 8;

#[derive(Clone, Serialize, Deserialize)]
pub struct Snapshot {
    pub time: Time,
    pub tree: Id,
    #[serde(default)]
    pub paths: Option<Vec<String>>,
    #[serde(default)]
    pub hostname: String,
    #[serde(default)]
    pub tags: Vec<String>,
    #[serde(default)]
    pub program_version: String,
    /// Older releases of restic drop it when they change a snapshot's tags.
    #[serde(default)]
    pub summary: Summary,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// The bytes that a restore writes.
    pub total_bytes_processed: u64,
    /// The bytes that the backup added to the bucket.
    pub data_added_packed: u64,
}

impl Snapshot {
    pub fn save(&self, repository: &Repository) -> Result<Id> {
        repository.save(SNAPSHOTS, self)
    }

    /// Every snapshot with its file's id. The inner error is the damage to that one file.
    pub fn all_in(repository: &Repository) -> Result<Vec<(Id, Result<Self>)>> {
        let load = |(id, _)| match repository.load(SNAPSHOTS, id) {
            Err(damage @ BackupError::Damaged { .. }) => Ok(Some((id, Err(damage)))),
            loaded => loaded.map(|found| found.map(|snapshot| (id, Ok(snapshot)))),
        };
        Ok(pipeline::map(DOWNLOADS, repository.list(SNAPSHOTS)?, load)?.into_iter().flatten().collect())
    }
}
