//! A file's owner, mode, times and extended attributes, which include its access control lists.

use std::{
    fs::{self, File, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, fchown, lchown},
    path::Path,
};

use rustix::{
    fs::{AtFlags, CWD, Timespec, Timestamps, XattrFlags},
    io::Errno,
};

/// Linux's limit on an attribute's value, and on the list of their names.
const MAX_ATTRIBUTE_BYTES: usize = 1 << 16;

/// Names and values.
pub type ExtendedAttributes = Vec<(Vec<u8>, Vec<u8>)>;

pub struct Attributes {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    pub times: Timestamps,
    pub extended: ExtendedAttributes,
}

impl Attributes {
    pub fn of(file: &Metadata, extended: ExtendedAttributes) -> Self {
        let times = Timestamps {
            last_access: Timespec { tv_sec: file.atime(), tv_nsec: file.atime_nsec() },
            last_modification: Timespec { tv_sec: file.mtime(), tv_nsec: file.mtime_nsec() },
        };
        Self { uid: file.uid(), gid: file.gid(), mode: file.mode(), times, extended }
    }

    /// The owner comes first, since changing it clears set-ID bits and file capabilities.
    pub fn apply(&self, file: &File) -> io::Result<()> {
        fchown(file, Some(self.uid), Some(self.gid))?;
        file.set_permissions(Permissions::from_mode(self.mode))?;
        for (name, value) in &self.extended {
            rustix::fs::fsetxattr(file, &name[..], value, XattrFlags::empty())?;
        }
        Ok(rustix::fs::futimens(file, &self.times)?)
    }

    /// For a symlink, a device, a FIFO or a socket, none of which can be opened. They get no extended attributes.
    pub fn apply_to_special(&self, path: &Path, is_symlink: bool) -> io::Result<()> {
        lchown(path, Some(self.uid), Some(self.gid))?;
        if !is_symlink {
            fs::set_permissions(path, Permissions::from_mode(self.mode))?;
        }
        Ok(rustix::fs::utimensat(CWD, path, &self.times, AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

pub fn extended_attributes(file: &File) -> io::Result<ExtendedAttributes> {
    let (names, mut found) = (attribute_names(file)?, Vec::new());
    let mut value = vec![0; if names.is_empty() { 0 } else { MAX_ATTRIBUTE_BYTES }];
    for name in names {
        match rustix::fs::fgetxattr(file, &name[..], &mut value[..]) {
            Err(Errno::NODATA | Errno::OPNOTSUPP) => {}
            length => found.push((name, value[..length?].into())),
        }
    }
    Ok(found)
}

/// The names of a file's extended attributes, except the SELinux label, which belongs to the mount.
pub fn attribute_names(file: &File) -> io::Result<Vec<Vec<u8>>> {
    let mut names = vec![0; MAX_ATTRIBUTE_BYTES];
    let length = match rustix::fs::flistxattr(file, &mut names[..]) {
        Err(Errno::OPNOTSUPP) => 0,
        length => length?,
    };
    let names = names[..length].split(|byte| *byte == 0);
    Ok(names.filter(|name| !name.is_empty() && *name != b"security.selinux").map(Vec::from).collect())
}
