//! The latest membership that this node has seen of each replicated volume. The notes outlast a restore of etcd, and so
//! show a record that has gone back in time.

use std::{collections::HashMap, path::PathBuf, sync::Mutex};

use crate::{
    host::{
        document::{self, Document},
        error::Result,
    },
    model::{id::VolumeId, replication::Replication},
    work::tasks::locked,
};

impl Document for Replication {
    const VERSION: u32 = 1;
}

pub struct Notes {
    directory: PathBuf,
    known: Mutex<HashMap<VolumeId, Replication>>,
    /// Held while a file is written, so that an older note never lands on a newer one.
    writing: Mutex<()>,
}

impl Notes {
    /// Blocks.
    pub fn open(directory: PathBuf) -> Result<Self> {
        document::open_directory(&directory)?;
        let mut known = HashMap::new();
        for (file, note) in document::read_all::<Replication>(&directory)? {
            let id = file.file_stem().and_then(|stem| VolumeId::parse(stem.to_str()?));
            known.extend(id.zip(note.inspect_err(|error| tracing::error!("going by the record alone: {error}")).ok()));
        }
        Ok(Self { directory, known: known.into(), writing: Mutex::default() })
    }

    pub fn get(&self, id: &VolumeId) -> Option<Replication> {
        locked(&self.known).get(id).cloned()
    }

    pub fn is_news(&self, id: &VolumeId, seen: &Replication) -> bool {
        locked(&self.known).get(id).is_none_or(|noted| noted.members.age() < seen.members.age())
    }

    /// Blocks.
    pub fn write(&self, id: &VolumeId, seen: &Replication) -> Result<()> {
        let _writing = locked(&self.writing);
        if !self.is_news(id, seen) {
            return Ok(());
        }
        let note = Replication { wanted: seen.wanted, members: seen.members.clone(), ..Replication::default() };
        locked(&self.known).insert(id.clone(), note.clone());
        document::write(&self.path(id), &note)
    }

    /// Blocks.
    pub fn remove(&self, id: &VolumeId) -> Result<()> {
        let _writing = locked(&self.writing);
        if locked(&self.known).remove(id).is_some() { document::remove::<Replication>(&self.path(id)) } else { Ok(()) }
    }

    fn path(&self, id: &VolumeId) -> PathBuf {
        self.directory.join(format!("{id}.json"))
    }
}
