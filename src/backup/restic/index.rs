//! Where each blob is. Index files are only a cache of the packs' headers, so the packs that exist have the last word.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{
    id::Id,
    pack::{Blob, Kind, Pack},
    repository::Repository,
};
use crate::{
    backup::error::{BackupError, Result, unless_damaged},
    work::pipeline,
};

pub const INDEX: &str = "index";
const DOWNLOADS: usize = 4;
/// Enough for the header of most packs.
const TAIL_BYTES: u64 = 32 << 10;

#[derive(Serialize, Deserialize)]
pub(super) struct IndexFile {
    pub packs: Vec<Pack>,
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub blob: Blob,
    /// A position in `Index::packs`.
    pub pack: u32,
}

#[derive(Default)]
pub struct Index {
    /// The packs that are whole, each with its size.
    pub(super) packs: Vec<(Id, u64)>,
    /// In order of kind and id.
    pub(super) entries: Vec<Entry>,
    pub files: Vec<Id>,
    /// The packs that no index file lists: a writer has stopped, or is still at work.
    pub(super) unlisted: Vec<Pack>,
    pub(super) unreadable_packs: Vec<Id>,
    /// Whether an index file is damaged, or lists a pack that is lost.
    pub is_faulty: bool,
}

impl Index {
    pub fn load(repository: &Repository) -> Result<Self> {
        // Packs are written before their index, so the later listing has every pack of the earlier.
        let mut index = Self { files: Self::files_of(repository)?, ..Self::default() };
        let stored = sizes_of_packs(repository)?;
        let mut unseen = stored.clone();
        // A decoded file is large, so only a few are in memory at a time.
        for files in index.files.clone().chunks(DOWNLOADS) {
            for file in pipeline::map(DOWNLOADS, files, |id| unless_damaged(repository.load::<IndexFile>(INDEX, *id)))?
            {
                index.is_faulty |= file.is_none();
                for pack in file.flatten().into_iter().flat_map(|file| file.packs) {
                    if stored.get(&pack.id) != Some(&pack.size()) {
                        index.is_faulty = true;
                    } else if unseen.remove(&pack.id).is_some() {
                        index.add(&pack)?;
                    }
                }
            }
        }
        for (id, pack) in
            pipeline::map(DOWNLOADS, unseen, |(id, size)| header_of(repository, id, size).map(|pack| (id, pack)))?
        {
            match pack {
                Some(pack) => index.add(&pack).map(|()| index.unlisted.push(pack))?,
                None => index.unreadable_packs.push(id),
            }
        }
        index.entries.sort_unstable_by_key(|entry| (entry.blob.kind, entry.blob.id, entry.pack));
        index.entries.shrink_to_fit();
        Ok(index)
    }

    pub fn files_of(repository: &Repository) -> Result<Vec<Id>> {
        Ok(repository.list(INDEX)?.into_iter().map(|(id, _)| id).collect())
    }

    fn add(&mut self, pack: &Pack) -> Result<()> {
        let position = self.packs.len().try_into().map_err(|_| BackupError::TooLarge("it has too many packs"))?;
        self.entries.extend(pack.blobs.iter().map(|blob| Entry { blob: *blob, pack: position }));
        self.packs.push((pack.id, pack.size()));
        Ok(())
    }

    /// The position in `entries` of the blob's first copy.
    pub(super) fn position(&self, kind: Kind, id: Id) -> Option<usize> {
        let key = |entry: &Entry| (entry.blob.kind, entry.blob.id);
        let position = self.entries.partition_point(|entry| key(entry) < (kind, id));
        (key(self.entries.get(position)?) == (kind, id)).then_some(position)
    }

    pub fn find(&self, kind: Kind, id: Id) -> Option<Entry> {
        self.position(kind, id).map(|position| self.entries[position])
    }
}

pub(super) fn sizes_of_packs(repository: &Repository) -> Result<HashMap<Id, u64>> {
    Ok(repository.list("data")?.into_iter().map(|(id, object)| (id, object.size)).collect())
}

/// `None` if the pack is gone, or its header is damaged.
fn header_of(repository: &Repository, id: Id, size: u64) -> Result<Option<Pack>> {
    let last = |bytes: u64| repository.bucket.get_range(&Pack::path_of(id), size.saturating_sub(bytes)..size);
    let mut tail = if size == 0 { None } else { last(TAIL_BYTES)? };
    if let Some(length) = tail.as_deref().and_then(Pack::header_length).filter(|length| *length > TAIL_BYTES) {
        tail = last(length)?;
    }
    Ok(tail.and_then(|mut tail| Pack::from_tail(&repository.key, id, &mut tail)).filter(|pack| pack.size() == size))
}
