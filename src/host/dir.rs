//! Directory handles. Whatever is reached through one lies beneath it: no symlink is followed and no mount is crossed.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

pub struct Dir(File);

impl Dir {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).custom_flags(OFlag::O_DIRECTORY.bits()).open(path).map(Self)
    }

    pub fn child(&self, name: impl AsRef<OsStr>) -> io::Result<Self> {
        self.open_entry(name.as_ref(), OFlag::O_DIRECTORY).map(Self)
    }

    /// Opens `..`. The caller must check that this is the directory it came from, since either may have been moved.
    pub fn parent(&self) -> io::Result<Self> {
        Self::open(&self.entry(".."))
    }

    pub fn create_child(&self, name: impl AsRef<OsStr>, mode: u32) -> io::Result<()> {
        fs::DirBuilder::new().mode(mode).create(self.entry(name))
    }

    pub fn child_or_create(&self, name: &str, mode: u32) -> io::Result<Self> {
        match self.child(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => match self.create_child(name, mode) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
                _ => self.child(name),
            },
            opened => opened,
        }
    }

    pub fn contains(&self, name: &str) -> io::Result<bool> {
        Ok(super::error::if_exists(self.entry(name).symlink_metadata())?.is_some())
    }

    /// An `O_PATH` handle on an entry of any kind. A symlink is not followed, and a device is not opened.
    pub fn pin(&self, name: &OsStr) -> io::Result<File> {
        self.open_entry(name, OFlag::O_PATH | OFlag::O_NOFOLLOW)
    }

    /// A path to the entry `name`, for calls that do not follow it: mkdir, rename, link, unlink, rmdir.
    pub fn entry(&self, name: impl AsRef<OsStr>) -> PathBuf {
        let mut path = path_of(&self.0).into_os_string();
        path.push("/");
        path.push(name);
        path.into()
    }

    pub fn entries(&self) -> io::Result<fs::ReadDir> {
        fs::read_dir(path_of(&self.0))
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    fn open_entry(&self, name: &OsStr, flags: OFlag) -> io::Result<File> {
        let beneath = ResolveFlag::RESOLVE_BENEATH | ResolveFlag::RESOLVE_NO_SYMLINKS | ResolveFlag::RESOLVE_NO_XDEV;
        Ok(openat2(&self.0, name, OpenHow::new().flags(flags | OFlag::O_CLOEXEC).resolve(beneath))?.into())
    }
}

/// A path that leads to this very file, whatever has been renamed or unmounted since it was opened.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Like `path_of`, but valid in a child process.
pub fn shared_path_of(file: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}
