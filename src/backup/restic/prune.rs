//! Gives back the space that no snapshot needs. Wherever a prune stops, every snapshot is still whole.

use super::{
    id::Id,
    index::{Entry, INDEX, Index},
    lock::Lock,
    pack::{Kind, Pack},
    reader::Reader,
    repository::Repository,
    snapshot::Snapshot,
    writer::Writer,
};
use crate::{backup::error::Result, work::pipeline};

/// Packs that are partly used are rewritten until no more than this part of the repository is unused.
const TOLERATED_WASTE_PERCENT: u64 = 5;
const DELETIONS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Keep,
    Rewrite,
    Delete,
}

/// The bytes of one pack's blobs.
#[derive(Clone, Copy, Default)]
struct Usage {
    used: u64,
    unused: u64,
}

/// Returns the bytes that were freed. A repository that has no snapshot is removed. Deletes nothing if a snapshot is
/// damaged, since nobody knows then what it needs.
pub fn prune(repository: &Repository, exclusive: &Lock) -> Result<u64> {
    let snapshots = Snapshot::all_in(repository)?.into_iter().map(|(_, snapshot)| Ok(snapshot?.tree));
    let roots = snapshots.collect::<Result<Vec<Id>>>()?;
    let (index, is_empty) = (Index::load(repository)?, roots.is_empty());
    let reader = Reader::new(repository, &index);
    let is_used = mark(&reader, roots)?;
    let mut usage = vec![Usage::default(); index.packs.len()];
    for (entry, is_used) in index.entries.iter().zip(&is_used) {
        let Usage { used, unused } = &mut usage[entry.pack as usize];
        *(if *is_used { used } else { unused }) += u64::from(entry.blob.length);
    }
    let fates = fates_of(&usage);
    let fate = |entry: &Entry| fates[entry.pack as usize];

    let writer = Writer::new(repository, &index, exclusive);
    let moving =
        index.entries.iter().zip(&is_used).filter(|(entry, is_used)| **is_used && fate(entry) == Fate::Rewrite);
    let moving = moving.map(|(entry, _)| (*entry, (entry.blob.kind, entry.blob.id))).collect();
    reader.read_each(moving, |(kind, id), plain| writer.add(*kind, *id, plain))?;
    let mut staying: Vec<&Entry> = index.entries.iter().filter(|entry| fate(entry) == Fate::Keep).collect();
    staying.sort_unstable_by_key(|entry| (entry.pack, entry.blob.offset));
    for entries in staying.chunk_by(|a, b| a.pack == b.pack) {
        let (id, _) = index.packs[entries[0].pack as usize];
        writer.list(Pack { id, blobs: entries.iter().map(|entry| entry.blob).collect() })?;
    }
    writer.finish()?;

    let delete_all = |paths: Vec<String>| {
        pipeline::map(DELETIONS, paths, |path| exclusive.check().and_then(|()| repository.bucket.delete(&path)))
    };
    let going: Vec<(Id, u64)> =
        index.packs.iter().zip(&fates).filter(|(_, fate)| **fate != Fate::Keep).map(|(pack, _)| *pack).collect();
    delete_all(index.files.iter().map(|id| format!("{INDEX}/{id}")).collect())?;
    delete_all(going.iter().map(|(id, _)| id).chain(&index.unreadable_packs).map(|id| Pack::path_of(*id)).collect())?;
    if is_empty {
        exclusive.confirm()?;
        repository.remove()?;
    }
    Ok(going.iter().map(|(_, size)| size).sum::<u64>().saturating_sub(writer.sent()))
}

/// Says for each of the index's entries whether one of these trees needs it.
fn mark(reader: &Reader, mut trees: Vec<Id>) -> Result<Vec<bool>> {
    let mut is_used = vec![false; reader.index.entries.len()];
    let mut is_first_use = |kind, id| match reader.index.position(kind, id) {
        Some(position) => Ok(!std::mem::replace(&mut is_used[position], true)),
        None => reader.entry(kind, id).map(|_| false),
    };
    while let Some(id) = trees.pop() {
        if is_first_use(Kind::Tree, id)? {
            for node in reader.tree(id)?.nodes {
                node.chunks().iter().try_for_each(|id| is_first_use(Kind::Data, *id).map(drop))?;
                trees.extend(node.subtree);
            }
        }
    }
    Ok(is_used)
}

/// Rewrites the packs that free the most for each byte that is moved.
fn fates_of(packs: &[Usage]) -> Vec<Fate> {
    let mut fates: Vec<Fate> =
        packs.iter().map(|pack| if pack.used == 0 { Fate::Delete } else { Fate::Keep }).collect();
    let mut partly_used: Vec<(usize, &Usage)> = packs.iter().enumerate().filter(|(_, pack)| pack.used > 0).collect();
    partly_used.sort_by_key(|(_, pack)| pack.used * 1000 / (pack.used + pack.unused));
    let tolerated = packs.iter().map(|pack| pack.used).sum::<u64>() * TOLERATED_WASTE_PERCENT / 100;
    let mut waste: u64 = partly_used.iter().map(|(_, pack)| pack.unused).sum();
    for (position, pack) in partly_used {
        if waste > tolerated && pack.unused > 0 {
            fates[position] = Fate::Rewrite;
            waste -= pack.unused;
        }
    }
    fates
}

#[cfg(test)]
mod tests {
    use super::{Fate::*, *};

    #[test]
    fn the_emptiest_packs_are_rewritten_until_little_is_wasted() {
        let fates = |packs: &[(u64, u64)]| {
            fates_of(&packs.iter().map(|&(used, unused)| Usage { used, unused }).collect::<Vec<_>>())
        };
        assert_eq!(fates(&[(100, 0), (0, 100), (96, 4), (10, 90)]), [Keep, Delete, Keep, Rewrite]);
        assert_eq!(fates(&[(50, 50), (90, 10)]), [Rewrite, Rewrite]);
        assert_eq!(fates(&[(1000, 0), (1, 49)]), [Keep, Keep]);
    }
}
