//! Copies a directory tree with its owners, modes, times, extended attributes, hard links and holes.
//! The source is a tenant's and may be changing; the target must be Cistern's alone until the copy is done.

use std::{
    ffi::OsStr,
    fs::{self, File, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, lchown, symlink},
    path::Path,
};

use rustix::{
    fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags},
    io::Errno,
};

use super::{
    copy,
    dir::{Dir, path_of},
    tree::{self, Visitor},
};
use crate::{model::error::if_exists, work::Stop};

/// Linux's limit on an attribute's value, and on the list of their names.
const MAX_ATTRIBUTE_BYTES: usize = 1 << 16;

/// `links` is an empty directory beside `target`. It gets a name for each file that has several,
/// so that memory does not grow with the tree.
pub fn copy_tree(source: &Dir, target: &Dir, links: &Dir, stop: &Stop) -> io::Result<()> {
    tree::walk(source.child(".")?, &mut Copier { target: target.child(".")?, links, stop })?;
    finish(source.file(), target.file())
}

struct Copier<'a> {
    target: Dir,
    links: &'a Dir,
    stop: &'a Stop,
}

impl Visitor for Copier<'_> {
    fn enter(&mut self, name: &OsStr) -> io::Result<()> {
        self.stop.check()?;
        self.target.create_child(name, 0o700)?;
        self.target = self.target.child(name)?;
        Ok(())
    }

    fn leave(&mut self, directory: &Dir) -> io::Result<()> {
        let parent = self.target.parent()?;
        finish(directory.file(), self.target.file())?;
        self.target = parent;
        Ok(())
    }

    fn file(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
        self.stop.check()?;
        match self.copy_entry(parent, name) {
            // Another client has deleted it meanwhile, which the server confirms.
            Err(error)
                if error.kind() == io::ErrorKind::StaleNetworkFileHandle && if_exists(parent.pin(name))?.is_none() =>
            {
                if_exists(fs::remove_file(self.target.entry(name))).map(drop)
            }
            outcome => outcome,
        }
    }
}

impl Copier<'_> {
    fn copy_entry(&self, parent: &Dir, name: &OsStr) -> io::Result<()> {
        let pinned = parent.pin(name)?;
        let (metadata, path) = (pinned.metadata()?, self.target.entry(name));
        // The number alone could by now be another file's.
        let identity = format!("{}-{}-{}.{}", metadata.ino(), metadata.len(), metadata.mtime(), metadata.mtime_nsec());
        let link = (metadata.nlink() > 1).then(|| self.links.entry(identity));
        if let Some(link) = &link
            && if_exists(fs::hard_link(link, &path))?.is_some()
        {
            return Ok(());
        }
        if metadata.is_file() {
            let source = File::open(path_of(&pinned))?;
            let target = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            if !copy::reflink(&source, &target)? {
                copy::file(&source, &target, self.stop)?;
            }
            // NFS sets the time of the last write when it flushes, so the flush comes first.
            target.sync_all()?;
            finish(&source, &target)?;
        } else if !metadata.is_dir() {
            copy_special(&pinned, &metadata, &path)?;
        }
        link.map_or(Ok(()), |link| fs::hard_link(path, link))
    }
}

/// The owner comes first, since changing it clears set-ID bits and file capabilities.
fn finish(source: &File, target: &File) -> io::Result<()> {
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

/// Access control lists travel as attributes. An SELinux label is the mount's, and stays behind.
fn copy_attributes(source: &File, target: &File) -> io::Result<()> {
    let mut names = vec![0; MAX_ATTRIBUTE_BYTES];
    let length = match rustix::fs::flistxattr(source, &mut names[..]) {
        Err(Errno::OPNOTSUPP) => 0,
        length => length?,
    };
    let mut value = vec![0; if length == 0 { 0 } else { MAX_ATTRIBUTE_BYTES }];
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty() && *name != b"security.selinux")
    {
        match rustix::fs::fgetxattr(source, name, &mut value[..]) {
            Err(Errno::NODATA | Errno::OPNOTSUPP) => {}
            length => rustix::fs::fsetxattr(target, name, &value[..length?], XattrFlags::empty())?,
        }
    }
    Ok(())
}

fn times(metadata: &Metadata) -> Timestamps {
    Timestamps {
        last_access: Timespec { tv_sec: metadata.atime(), tv_nsec: metadata.atime_nsec() },
        last_modification: Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() },
    }
}
