//! Reads blobs, and checks each against its id.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use super::{
    id::Id,
    index::{Entry, Index},
    pack::{Kind, Pack},
    repository::Repository,
    tree::Tree,
};
use crate::{
    backup::error::{BackupError, Result},
    work::{pipeline, tasks::locked},
};

const DOWNLOADS: usize = 4;
/// One request fetches neighbouring blobs up to this size, and across gaps up to that.
const MAX_REQUEST_BYTES: u64 = 8 << 20;
const MAX_GAP_BYTES: u64 = 512 << 10;
/// Trees are read one at a time, so their packs are fetched whole, and some are kept.
const KEPT_TREE_BYTES: usize = 24 << 20;

pub struct Reader<'a> {
    repository: &'a Repository,
    pub index: &'a Index,
    /// The one that was last used comes first.
    tree_packs: Mutex<VecDeque<(u32, Arc<Vec<u8>>)>>,
}

impl<'a> Reader<'a> {
    pub fn new(repository: &'a Repository, index: &'a Index) -> Self {
        Self { repository, index, tree_packs: Mutex::default() }
    }

    pub fn entry(&self, kind: Kind, id: Id) -> Result<Entry> {
        self.index.find(kind, id).ok_or_else(|| self.repository.damaged(&format!("chunk {id}"), "no pack has it"))
    }

    pub fn tree(&self, id: Id) -> Result<Tree> {
        self.repository.bucket.check_wanted()?;
        let entry = self.entry(Kind::Tree, id)?;
        let pack = self.tree_pack(entry)?;
        let mut sealed = part_of(&pack, 0, entry).unwrap_or_default().to_vec();
        let plain = entry.blob.open(&self.repository.key, &mut sealed).ok_or_else(|| self.changed(entry))?;
        serde_json::from_slice(&plain)
            .map_err(|error| self.repository.damaged(&format!("tree {id}"), &error.to_string()))
    }

    fn tree_pack(&self, entry: Entry) -> Result<Arc<Vec<u8>>> {
        let mut kept = locked(&self.tree_packs);
        let found = kept.iter().position(|(pack, _)| *pack == entry.pack).and_then(|position| kept.remove(position));
        let bytes = match found {
            Some((_, bytes)) => bytes,
            None => Arc::new(self.repository.bucket.get(&self.path_of(entry))?.ok_or_else(|| self.lost(entry))?),
        };
        while kept.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > KEPT_TREE_BYTES {
            kept.pop_back();
        }
        kept.push_front((entry.pack, bytes.clone()));
        Ok(bytes)
    }

    /// Gives `take` the bytes of each entry with its tag, on several threads and in any order.
    pub fn read_each<T: Sync>(
        &self,
        mut wanted: Vec<(Entry, T)>,
        take: impl Fn(&T, &[u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        wanted.sort_by_key(|(entry, _)| (entry.pack, entry.blob.offset));
        let fetch = |request: &[(Entry, T)]| {
            let [(first, _), ..] = request else { return Ok(()) };
            let (start, end) = (first.blob.offset.into(), request.last().map_or(0, |(last, _)| last.blob.end()));
            let bytes = self.repository.bucket.get_range(&self.path_of(*first), start..end)?;
            let bytes = bytes.ok_or_else(|| self.lost(*first))?;
            for uses in request.chunk_by(|(a, _), (b, _)| a.blob.offset == b.blob.offset) {
                let entry = uses[0].0;
                let mut sealed = part_of(&bytes, start, entry).unwrap_or_default().to_vec();
                let plain = entry.blob.open(&self.repository.key, &mut sealed).ok_or_else(|| self.changed(entry))?;
                uses.iter()
                    .try_for_each(|(_, tag)| self.repository.bucket.check_wanted().and_then(|()| take(tag, &plain)))?;
            }
            Ok(())
        };
        let stretch = |entry: &Entry| (entry.pack, u64::from(entry.blob.offset) / MAX_REQUEST_BYTES);
        let requests = wanted.chunk_by(|(a, _), (b, _)| {
            stretch(a) == stretch(b) && u64::from(b.blob.offset) <= a.blob.end() + MAX_GAP_BYTES
        });
        pipeline::map(DOWNLOADS, requests, fetch).map(drop)
    }

    fn path_of(&self, entry: Entry) -> String {
        Pack::path_of(self.index.packs[entry.pack as usize].0)
    }

    fn lost(&self, entry: Entry) -> BackupError {
        self.repository.damaged(&self.path_of(entry), "it is gone, or cut short")
    }

    fn changed(&self, entry: Entry) -> BackupError {
        self.repository.damaged(&self.path_of(entry), &format!("chunk {} fails its check", entry.blob.id))
    }
}

/// The entry's bytes, within those of its pack from `start` on.
fn part_of(bytes: &[u8], start: u64, entry: Entry) -> Option<&[u8]> {
    let offset = usize::try_from(u64::from(entry.blob.offset).checked_sub(start)?).ok()?;
    bytes.get(offset..)?.get(..entry.blob.length as usize)
}
