//! Makes and removes mount points. A mount point is only ever removed by rmdir or unlink, which cannot take data with
//! it.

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
    node::error::Result,
};

pub(super) fn create_directory(path: &Path) -> Result<()> {
    refuse_symlink(path)?;
    fs::DirBuilder::new().recursive(true).mode(0o750).create(path).doing(format_args!("create {}", path.display()))?;
    Ok(())
}

pub(super) fn create_file(path: &Path) -> Result<()> {
    refuse_symlink(path)?;
    path.parent().map_or(Ok(()), create_directory)?;
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        created => drop(created.doing(format_args!("create {}", path.display()))?),
    }
    Ok(())
}

pub(super) fn remove(path: &Path) -> Result<()> {
    let action = format!("remove the mount point {}", path.display());
    match if_exists(path.symlink_metadata()).doing(&action)? {
        None => {}
        Some(point) if point.is_dir() => fs::remove_dir(path).doing(action)?,
        Some(point) if point.is_file() && point.len() == 0 => fs::remove_file(path).doing(action)?,
        Some(_) => {
            return Err(ModelError::not_ours(path.display(), "it is neither a directory nor an empty file").into());
        }
    }
    Ok(())
}

/// Fails for a symlink: a mount would follow the link, and land where the mount table is never asked about.
fn refuse_symlink(path: &Path) -> Result<(), ModelError> {
    if path.is_symlink() {
        Err(ModelError::invalid(path.display(), "a mount point cannot be a symlink"))
    } else {
        Ok(())
    }
}

/// Where mounts that last only a moment are made.
pub struct Scratch(PathBuf);

impl Scratch {
    /// Makes the directory, and clears what a killed process left in it.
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

    pub(super) fn point_for(&self, volume: &MountKey) -> PathBuf {
        self.0.join(digest(&[&volume.to_string()]))
    }
}
