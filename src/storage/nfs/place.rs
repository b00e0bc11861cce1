//! A volume's path on an open export, and the files in `.cistern` that say who owns that path. All methods block.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use crate::{
    host::{
        dir::Dir,
        document,
        error::{HostError, IoContext, if_exists},
    },
    model::{
        error::ModelError,
        id::{VolumeId, digest},
        label::Label,
        nfs::{NfsDirectory, RESERVED_PREFIX, SubDir},
    },
    storage::error::{Result, StorageError},
};

pub struct Place<'a> {
    pub root: &'a Dir,
    labels: Dir,
    pub directory: &'a NfsDirectory,
}

impl<'a> Place<'a> {
    /// Opens the export's labels. Without `.cistern` this is not the export that was prepared: perhaps the server has
    /// lost its disk. That is an error, and must not read as "the volume is gone".
    pub fn open(root: &'a Dir, directory: &'a NfsDirectory) -> Result<Self> {
        let action = format_args!("open {RESERVED_PREFIX} on {}:{}", directory.server, directory.share);
        Ok(Self { root, labels: root.child(RESERVED_PREFIX).doing(action)?, directory })
    }

    pub fn label_path(&self, path: &SubDir) -> PathBuf {
        self.labels.entry(format!("{}.json", digest(&[&path.to_string()])))
    }

    pub fn unused_path(&self, id: &VolumeId) -> PathBuf {
        self.labels.entry(format!("{id}.unused"))
    }

    /// Whether the `.unused` file exists. Opening it asks the server, while a stat could be answered
    /// from a stale cache.
    pub fn is_unused_copy(&self, id: &VolumeId) -> Result<bool> {
        match fs::File::open(self.unused_path(id)) {
            Err(error) if error.kind() == io::ErrorKind::StaleNetworkFileHandle => Ok(false),
            opened => Ok(if_exists(opened).doing(format_args!("see whether {id} has been used"))?.is_some()),
        }
    }

    fn owner(&self, path: &SubDir) -> Result<Option<Label>> {
        let (file, export) = (self.label_path(path), self.directory.export().source());
        document::read(&file).map_err(|error| match error {
            HostError::Unreadable { .. } | HostError::Newer { .. } => {
                StorageError::BadLabel { volume: format!("{export}/{path}"), cause: named_on(&export, &file, error) }
            }
            error => error.into(),
        })
    }

    /// The label of this path, if it is the label of the volume `id`.
    pub fn label_of(&self, id: &VolumeId) -> Result<Option<Label>> {
        Ok(self.owner(&self.directory.sub_dir)?.filter(|label| label.id() == id))
    }

    pub fn parent(&self) -> io::Result<Option<Dir>> {
        let parents = self.directory.sub_dir.split().0;
        if_exists(parents.into_iter().try_fold(self.root.child(".")?, |dir, name| dir.child(name)))
    }

    pub fn check_ancestors(&self) -> Result<()> {
        for ancestor in self.directory.sub_dir.ancestors() {
            if self.owner(&ancestor)?.is_some() {
                return Err(self.taken(&format!("it would lie inside the volume at {ancestor}; choose another subDir")));
            }
        }
        Ok(())
    }

    pub fn taken(&self, why: &str) -> StorageError {
        ModelError::not_ours(self.directory.source(), why).into()
    }
}

/// A label's path on `export`, rather than through this process's handle.
pub fn label_name(export: &str, label: &Path) -> String {
    format!("{export}/{RESERVED_PREFIX}/{}", label.file_name().unwrap_or_default().display())
}

/// Gives the error about a label that name.
pub fn named_on(export: &str, label: &Path, mut error: HostError) -> HostError {
    if let HostError::Unreadable { what, .. } | HostError::Newer { what, .. } = &mut error {
        *what = label_name(export, label);
    }
    error
}

/// Whether the error means that the path runs through a file, a symlink or another filesystem.
pub fn is_not_plain(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(nix::libc::ENOTDIR | nix::libc::ELOOP | nix::libc::EXDEV))
}

pub trait OrRefuse<T> {
    /// Turns the failures that no retry will cure into `NotOurs`.
    fn or_refuse(self, place: &Place) -> Result<T>;
}

impl<T> OrRefuse<T> for io::Result<T> {
    fn or_refuse(self, place: &Place) -> Result<T> {
        match self {
            Err(error) if is_not_plain(&error) => {
                Err(place.taken("its path runs through a file, a symlink or another filesystem"))
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Err(place.taken("the server denies access to its parent"))
            }
            outcome => Ok(outcome.doing(format_args!("create {}", place.directory.source()))?),
        }
    }
}
