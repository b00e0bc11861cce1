//! Adds blobs to a repository, from several threads. Whichever thread fills a pack uploads it.

use std::{
    collections::HashSet,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use super::{
    id::Id,
    index::{INDEX, Index, IndexFile, sizes_of_packs},
    lock::Lock,
    pack::{Blob, Kind, Pack, PackBuilder},
    repository::Repository,
    tree::Tree,
};
use crate::{
    backup::error::{BackupError, Result},
    work::tasks::locked,
};

/// A pack is uploaded once it has this many bytes. Packs of trees are smaller, since they are read whole.
const DATA_PACK_BYTES: usize = 12 << 20;
const TREE_PACK_BYTES: usize = 2 << 20;
/// Far more than a pack needs. glibc maps a buffer of this size by itself, so its unused part costs nothing and all of it
/// is given back. Smaller ones would pile up in the threads' heaps.
const BUFFER_BYTES: usize = 33 << 20;
/// The blobs that fill a pack, however small they are, and that make an index file due.
const MAX_BLOBS: usize = 10_000;

pub struct Writer<'a> {
    repository: &'a Repository,
    index: &'a Index,
    lock: &'a Lock,
    added: Mutex<HashSet<(Kind, Id)>>,
    /// One for each `Kind`.
    open: [Mutex<PackBuilder>; 2],
    unlisted: Mutex<Vec<Pack>>,
    uploaded: Mutex<Vec<Id>>,
    sent: AtomicU64,
}

impl<'a> Writer<'a> {
    pub fn new(repository: &'a Repository, index: &'a Index, lock: &'a Lock) -> Self {
        let (added, open, unlisted, uploaded, sent) = Default::default();
        Self { repository, index, lock, added, open, unlisted, uploaded, sent }
    }

    pub fn check_wanted(&self) -> Result<()> {
        self.repository.bucket.check_wanted()
    }

    /// Stores the bytes, unless the repository has them.
    pub fn save(&self, kind: Kind, plain: &[u8]) -> Result<Id> {
        self.check_wanted()?;
        let id = Id::of(plain);
        if self.index.find(kind, id).is_none() && locked(&self.added).insert((kind, id)) {
            self.add(kind, id, plain)?;
        }
        Ok(id)
    }

    pub fn save_tree(&self, tree: Tree) -> Result<Id> {
        self.save(Kind::Tree, &tree.encode().map_err(BackupError::io("encode a directory"))?)
    }

    /// Stores the bytes in any case.
    pub(super) fn add(&self, kind: Kind, id: Id, plain: &[u8]) -> Result<()> {
        let (blob, sealed) = Blob::seal(&self.repository.key, kind, id, plain)?;
        let limit = if kind == Kind::Data { DATA_PACK_BYTES } else { TREE_PACK_BYTES };
        let mut open = locked(&self.open[kind as usize]);
        if open.blobs.is_empty() {
            open.bytes.reserve_exact(BUFFER_BYTES);
        }
        open.add(blob, &sealed);
        if open.bytes.len() < limit && open.blobs.len() < MAX_BLOBS {
            return Ok(());
        }
        let full = std::mem::take(&mut *open);
        drop((open, sealed));
        self.upload(full)
    }

    /// Uploads the pack of this kind that is not full yet.
    pub fn flush(&self, kind: Kind) -> Result<()> {
        let open = std::mem::take(&mut *locked(&self.open[kind as usize]));
        if open.blobs.is_empty() { Ok(()) } else { self.upload(open) }
    }

    fn upload(&self, builder: PackBuilder) -> Result<()> {
        self.lock.check()?;
        let (pack, bytes) = builder.finish(&self.repository.key)?;
        self.repository.bucket.put_with_digest(&Pack::path_of(pack.id), pack.id, bytes)?;
        self.sent.fetch_add(pack.size(), Ordering::Relaxed);
        locked(&self.uploaded).push(pack.id);
        self.list(pack)
    }

    /// Puts a pack that is in the bucket into the next index file.
    pub(super) fn list(&self, pack: Pack) -> Result<()> {
        let mut unlisted = locked(&self.unlisted);
        unlisted.push(pack);
        if unlisted.iter().map(|pack| pack.blobs.len()).sum::<usize>() < MAX_BLOBS {
            return Ok(());
        }
        let packs = std::mem::take(&mut *unlisted);
        drop(unlisted);
        self.repository.save(INDEX, &IndexFile { packs }).map(drop)
    }

    /// Lists the packs that an earlier writer has left unlisted. Their blobs count as stored, so a snapshot may need them.
    pub fn adopt_unlisted(&self) -> Result<()> {
        self.index.unlisted.iter().try_for_each(|pack| self.list(pack.clone()))
    }

    /// Uploads and lists everything, once no other thread is saving. Fails if the lock, or any pack, was lost meanwhile.
    pub fn finish(&self) -> Result<()> {
        self.flush(Kind::Data)?;
        self.flush(Kind::Tree)?;
        let packs = std::mem::take(&mut *locked(&self.unlisted));
        if !packs.is_empty() {
            self.repository.save(INDEX, &IndexFile { packs })?;
        }
        let (stored, uploaded) = (sizes_of_packs(self.repository)?, locked(&self.uploaded));
        if !self.index.packs.iter().map(|(id, _)| id).chain(&*uploaded).all(|id| stored.contains_key(id)) {
            return Err(self.repository.busy("something has removed packs while it was locked"));
        }
        self.lock.confirm()
    }

    /// The bytes of the packs that have been uploaded.
    pub fn sent(&self) -> u64 {
        self.sent.load(Ordering::Relaxed)
    }
}
