//! Looks a whole tree over, however it was filled. These functions block.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{MetadataExt, PermissionsExt},
    },
    path::PathBuf,
};

use sha2::{Digest, Sha256};

use super::builder::{Limits, Tally};
use crate::{
    host::{
        dir::{Dir, path_of},
        error::IoContext,
        tree::{self, Visitor},
    },
    pods::error::Result,
};

/// Covers each entry's path, kind and mode, and a file's size and time. It fails if the tree is over `limits`.
pub fn fingerprint(tree: &Dir, limits: Limits) -> Result<String> {
    let mut summary = Summary { path: PathBuf::new(), sum: 0, tally: Tally::new(limits) };
    tree.child(".").and_then(|root| tree::walk(root, &mut summary)).doing("accept the tree")?;
    Ok(format!("{:032x}", summary.sum))
}

struct Summary {
    path: PathBuf,
    /// A sum, since a directory lists its entries in no fixed order.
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

/// Pods of any user can then read it, and none can write to it or gain rights from it.
pub fn open_to_all(tree: &Dir) -> Result<()> {
    struct Opener;
    impl Visitor for Opener {
        fn file(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
            open(&parent.pin(name)?)
        }

        fn leave(&mut self, directory: &Dir) -> io::Result<()> {
            open(directory.file())
        }
    }
    Ok(tree
        .child(".")
        .and_then(|root| tree::walk(root, &mut Opener))
        .and_then(|()| open(tree.file()))
        .doing("set the tree's modes")?)
}

fn open(entry: &File) -> io::Result<()> {
    let found = entry.metadata()?;
    let mode = if found.is_dir() || found.mode() & 0o100 != 0 { 0o755 } else { 0o644 };
    if found.is_symlink() || found.mode() & 0o7777 == mode {
        return Ok(());
    }
    fs::set_permissions(path_of(entry), Permissions::from_mode(mode))
}
