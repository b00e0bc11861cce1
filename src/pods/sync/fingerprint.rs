//! A digest of a tree's metadata, which tells whether the tree has changed without reading its files. Blocks.

use std::{
    ffi::OsStr,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::PathBuf,
};

use sha2::{Digest, Sha256};

use super::limits::{Limits, Tally};
use crate::host::{
    dir::Dir,
    error::{IoContext, Result},
    tree::{self, Visitor},
};

/// Hashes each entry's path and kind, a file's mode, size and time, and a symlink's target. Fails if the tree exceeds
/// `limits`.
pub fn of_tree(tree: &Dir, limits: Limits) -> Result<String> {
    let mut summary = Summary { path: PathBuf::new(), sum: 0, tally: Tally::new(limits) };
    tree.child(".").and_then(|root| tree::walk(root, &mut summary)).doing("accept the tree")?;
    Ok(format!("{:032x}", summary.sum))
}

struct Summary {
    path: PathBuf,
    /// The entries' hashes are added up, since a directory lists its entries in no fixed order.
    sum: u128,
    tally: Tally,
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
        self.tally.add_bytes(file.len())?;
        if file.is_symlink() {
            return self.add(name, &format!("link {}", fs::read_link(parent.entry(name))?.display()));
        }
        self.add(name, &format!("{:o} {} {}.{}", file.mode(), file.len(), file.mtime(), file.mtime_nsec()))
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
