//! The state directory of a serving process, which no two processes may share.

use std::{
    fs::{
        File, TryLockError, {self},
    },
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use crate::model::id::digest;

/// A state directory that no other Cistern process is using.
pub struct StateDir {
    pub path: PathBuf,
    lock: File,
}

impl StateDir {
    pub fn lock(path: &Path) -> Result<Self> {
        let context = || format!("cannot use the state directory {}", path.display());
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(context)?;
        let lock = File::create(path.join("lock")).with_context(context)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another cistern is using {}; give each its own --state-dir", path.display())
            }
            outcome => outcome.with_context(context)?,
        }
        Ok(Self { path: fs::canonicalize(path).with_context(context)?, lock })
    }

    /// A name that no two running processes have, and that the next process on this directory gets again until a reboot.
    pub fn holder(&self) -> Result<String> {
        let (boot, lock) = (fs::read_to_string("/proc/sys/kernel/random/boot_id")?, self.lock.metadata()?);
        Ok(digest(&[&boot, &lock.dev().to_string(), &lock.ino().to_string()]))
    }
}
