//! Sets the file modes that a tree is published with. Blocks.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
};

use crate::host::{
    dir::{Dir, path_of},
    error::{IoContext, Result},
    tree::{self, Visitor},
};

/// Makes the tree readable by any user, writable only by its owner, and free of set-id bits.
pub fn normalize(tree: &Dir) -> Result<()> {
    let walked = tree.child(".").and_then(|root| tree::walk(root, &mut ModeSetter));
    walked.and_then(|()| set_mode(tree.file())).doing("set the tree's modes")
}

struct ModeSetter;

impl Visitor for ModeSetter {
    fn file(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
        set_mode(&parent.pin(name)?)
    }

    fn leave(&mut self, directory: &Dir) -> io::Result<()> {
        set_mode(directory.file())
    }
}

fn set_mode(entry: &File) -> io::Result<()> {
    let found = entry.metadata()?;
    let mode = if found.is_dir() || found.mode() & 0o100 != 0 { 0o755 } else { 0o644 };
    if found.is_symlink() || found.mode() & 0o7777 == mode {
        return Ok(());
    }
    fs::set_permissions(path_of(entry), Permissions::from_mode(mode))
}
