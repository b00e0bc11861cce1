//! A digest of a tree's metadata, which tells whether the tree has changed without reading its files. Blocks.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::PathBuf,
};

use sha2::{Digest, Sha256};

use super::{
    limits::{Limits, Tally},
    strays::Strays,
};
use crate::host::{
    dir::Dir,
    error::{IoContext, Result},
    tree::{self, Visitor},
};

/// Hashes each entry's path and kind, a file's mode, size and time, and a symlink's target. Fails if the tree exceeds
/// `limits`.
pub fn of_tree(tree: &Dir, limits: Limits) -> Result<String> {
    summarize(tree, limits, None)
}

/// Whether a tree still has the fingerprint that it was published with, whatever its readers have added.
pub fn matches(tree: &Dir, published: &str) -> bool {
    let is_same = |strays| summarize(tree, Limits::NONE, strays).is_ok_and(|found| found == published);
    is_same(None) || is_same(Strays::in_tree(tree).ok())
}

fn summarize(tree: &Dir, limits: Limits, strays: Option<Strays>) -> Result<String> {
    let mut summary =
        Summary { path: PathBuf::new(), sum: 0, tally: Tally::new(limits), linked: HashSet::new(), strays };
    tree.child(".").and_then(|root| tree::walk(root, &mut summary)).doing("accept the tree")?;
    Ok(format!("{:032x}", summary.sum))
}

struct Summary {
    path: PathBuf,
    /// The entries' hashes are added up, since a directory lists its entries in no fixed order.
    sum: u128,
    tally: Tally,
    /// The inodes that have several names, and whose size has been counted.
    linked: HashSet<u64>,
    strays: Option<Strays>,
}

impl Summary {
    fn add(&mut self, name: &OsStr, facts: &str) -> io::Result<()> {
        let path = self.path.join(name);
        self.tally.add_entry(&path)?;
        let hash =
            Sha256::new().chain_update(path.as_os_str().as_bytes()).chain_update([0]).chain_update(facts).finalize();
        self.sum = self.sum.wrapping_add(u128::from_be_bytes(std::array::from_fn(|index| hash[index])));
        Ok(())
    }
}

impl Visitor for Summary {
    fn file(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
        let file = parent.entry(name).symlink_metadata()?;
        if file.nlink() == 1 || self.linked.insert(file.ino()) {
            self.tally.add_bytes(file.len())?;
        }
        if file.is_symlink() {
            return self.add(name, &format!("link {}", fs::read_link(parent.entry(name))?.display()));
        }
        self.add(name, &format!("{:o} {} {}.{}", file.mode(), file.len(), file.mtime(), file.mtime_nsec()))
    }

    fn skips(&mut self, entry: &fs::DirEntry) -> bool {
        self.strays.is_some_and(|strays| strays.include(entry))
    }

    fn enter(&mut self, name: &OsStr) -> io::Result<()> {
        self.add(name, "directory")?;
        self.path.push(name);
        Ok(())
    }

    fn leave(&mut self, _: &Dir) -> io::Result<()> {
        self.path.pop();
        Ok(())
    }
}
