//! Mount points. They are only ever removed by rmdir or unlink, which cannot take data with them.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use crate::{
    host::{
        error::{IoContext, if_exists},
        mount,
    },
    model::{error::ModelError, id::digest, mount_key::MountKey},
    node::error::{NodeError, Result},
};

pub fn create_directory(path: &Path) -> Result<()> {
    refuse_symlink(path)?;
    Ok(fs::DirBuilder::new()
        .recursive(true)
        .mode(0o750)
        .create(path)
        .doing(format_args!("create {}", path.display()))?)
}

pub fn create_file(path: &Path) -> Result<()> {
    refuse_symlink(path)?;
    path.parent().map_or(Ok(()), create_directory)?;
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        created => created.map(drop).doing(format_args!("create {}", path.display())).map_err(NodeError::from),
    }
}

pub fn remove(path: &Path) -> Result<()> {
    let action = format!("remove the mount point {}", path.display());
    match if_exists(path.symlink_metadata()).doing(&action)? {
        None => Ok(()),
        Some(point) if point.is_dir() => fs::remove_dir(path).doing(action).map_err(NodeError::from),
        Some(point) if point.is_file() && point.len() == 0 => {
            fs::remove_file(path).doing(action).map_err(NodeError::from)
        }
        Some(_) => Err(ModelError::not_ours(path.display(), "it is neither a directory nor an empty file").into()),
    }
}

/// A mount would follow it, and land where the mount table is never asked about.
fn refuse_symlink(path: &Path) -> Result<()> {
    if path.is_symlink() {
        Err(ModelError::invalid(path.display(), "a mount point cannot be a symlink").into())
    } else {
        Ok(())
    }
}

/// Where mounts that last only a moment are made.
pub struct Scratch(PathBuf);

impl Scratch {
    /// Clears what a killed process left behind.
    pub fn open(directory: PathBuf) -> Result<Self> {
        create_directory(&directory)?;
        let action = format!("list {}", directory.display());
        for entry in fs::read_dir(&directory).doing(&action)? {
            mount::clear_scratch(&entry.doing(&action)?.path())?;
        }
        Ok(Self(directory))
    }

    pub fn directory(&self) -> &Path {
        &self.0
    }

    pub fn point_for(&self, volume: &MountKey) -> PathBuf {
        self.0.join(digest(&[&volume.to_string()]))
    }
}
