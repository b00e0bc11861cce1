//! Copies one entry of a tree, with its owner, mode, times, extended attributes and holes.

use std::{
    fs::{File, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink},
    path::Path,
};

use rustix::{
    fs::{CWD, FileType, Mode},
    io::Errno,
};

use crate::{
    host::{
        attributes::{Attributes, attribute_names, extended_attributes},
        copy,
        dir::path_of,
    },
    work::stop::Stop,
};

/// Copies anything but a directory to `path`, which must be free.
pub fn copy(pinned: &File, metadata: &Metadata, path: &Path, stop: &Stop) -> io::Result<()> {
    if !metadata.is_file() {
        return copy_special(pinned, metadata, path);
    }
    let source = File::open(path_of(pinned))?;
    let target = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    if !copy::reflink(&source, &target)? {
        copy::file(&source, &target, stop)?;
    }
    // NFS sets the modification time when it flushes, so flush before setting the times.
    target.sync_all()?;
    finish(&source, &target)
}

/// Undoes `finish` on a directory that is to change again: new entries must not inherit its default ACL, and an
/// attribute that the source has lost must go. An NFSv4 ACL cannot be removed, but `finish` replaces it.
pub fn reopen(directory: &File) -> io::Result<()> {
    directory.set_permissions(Permissions::from_mode(0o700))?;
    for name in attribute_names(directory)?.iter().filter(|name| !name.starts_with(b"system.nfs4_")) {
        match rustix::fs::fremovexattr(directory, &name[..]) {
            Err(Errno::NODATA | Errno::OPNOTSUPP) => {}
            removed => removed?,
        }
    }
    Ok(())
}

/// Copies the owner, mode, attributes and times.
pub fn finish(source: &File, target: &File) -> io::Result<()> {
    Attributes::of(&source.metadata()?, extended_attributes(source)?).apply(target)
}

fn copy_special(pinned: &File, metadata: &Metadata, path: &Path) -> io::Result<()> {
    if metadata.is_symlink() {
        symlink(nix::fcntl::readlinkat(pinned, "")?, path)?;
    } else {
        rustix::fs::mknodat(CWD, path, FileType::from_raw_mode(metadata.mode()), Mode::empty(), metadata.rdev())?;
    }
    Attributes::of(metadata, Vec::new()).apply_to_special(path, metadata.is_symlink())
}
