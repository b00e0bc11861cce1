//! Tells what readers have left in a published tree, such as Python's `__pycache__`, from what the sync put there.
//! Such an entry is no damage, and fetching the tree again would only make room for the next one.

use std::{
    fs::DirEntry,
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
};

use crate::host::dir::Dir;

#[derive(Clone, Copy)]
pub struct Strays {
    /// Everything that a sync writes has the owner of the tree's root.
    owner: u32,
}

impl Strays {
    pub fn in_tree(tree: &Dir) -> io::Result<Self> {
        Ok(Self { owner: tree.file().metadata()?.uid() })
    }

    /// Blocks.
    pub fn include(self, entry: &DirEntry) -> bool {
        // An NFS client gives such a name to a file that is removed while it is open.
        let name = entry.file_name();
        let is_held = name
            .as_bytes()
            .strip_prefix(b".nfs")
            .is_some_and(|id| id.len() == 24 && id.iter().all(u8::is_ascii_hexdigit));
        is_held || entry.metadata().is_ok_and(|found| found.uid() != self.owner)
    }
}
