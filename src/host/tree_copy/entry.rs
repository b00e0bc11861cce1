//! Copies one entry of a tree, with its owner, mode, times, extended attributes and holes.

use std::{
    fs::{self, File, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink},
    path::Path,
};

use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags},
    io::Errno,
};

use crate::{
    host::{copy, dir::path_of},
    work::stop::Stop,
};

/// Linux's limit on an attribute's value, and on the list of their names.
const MAX_ATTRIBUTE_BYTES: usize = 1 << 16;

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

/// Copies the owner, mode, attributes and times. The owner comes first, since changing it clears set-ID
/// bits and file capabilities.
pub fn finish(source: &File, target: &File) -> io::Result<()> {
    let metadata = source.metadata()?;
    std::os::unix::fs::fchown(target, Some(metadata.uid()), Some(metadata.gid()))?;
    target.set_permissions(metadata.permissions())?;
    copy_attributes(source, target)?;
    Ok(rustix::fs::futimens(target, &times(&metadata))?)
}

fn copy_special(pinned: &File, metadata: &Metadata, path: &Path) -> io::Result<()> {
    if metadata.is_symlink() {
        symlink(nix::fcntl::readlinkat(pinned, "")?, path)?;
    } else {
        rustix::fs::mknodat(CWD, path, FileType::from_raw_mode(metadata.mode()), Mode::empty(), metadata.rdev())?;
    }
    lchown(path, Some(metadata.uid()), Some(metadata.gid()))?;
    if !metadata.is_symlink() {
        fs::set_permissions(path, Permissions::from_mode(metadata.mode()))?;
    }
    Ok(rustix::fs::utimensat(CWD, path, &times(metadata), AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Copies the extended attributes, which include access control lists.
fn copy_attributes(source: &File, target: &File) -> io::Result<()> {
    let names = attribute_names(source)?;
    let mut value = vec![0; if names.is_empty() { 0 } else { MAX_ATTRIBUTE_BYTES }];
    for name in names {
        match rustix::fs::fgetxattr(source, &name[..], &mut value[..]) {
            Err(Errno::NODATA | Errno::OPNOTSUPP) => {}
            length => rustix::fs::fsetxattr(target, &name[..], &value[..length?], XattrFlags::empty())?,
        }
    }
    Ok(())
}

/// The names of a file's extended attributes, except the SELinux label, which belongs to the mount.
fn attribute_names(file: &File) -> io::Result<Vec<Vec<u8>>> {
    let mut names = vec![0; MAX_ATTRIBUTE_BYTES];
    let length = match rustix::fs::flistxattr(file, &mut names[..]) {
        Err(Errno::OPNOTSUPP) => 0,
        length => length?,
    };
    let names = names[..length].split(|byte| *byte == 0);
    Ok(names.filter(|name| !name.is_empty() && *name != b"security.selinux").map(Vec::from).collect())
}

fn times(metadata: &Metadata) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: metadata.atime(), tv_nsec: metadata.atime_nsec() },
        last_modification: Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() },
    }
}
