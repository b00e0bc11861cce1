//! Programs can outlive a killed agent. The next agent waits for them, so that none acts behind its back.
//!
//! Each gets a locked file as its standard input or output: descriptors that lvm keeps, and that daemons give up.

use std::{
    fs::{File, TryLockError},
    path::Path,
    process::Stdio,
    sync::OnceLock,
    time::{Duration, Instant},
};

use super::error::{IoContext, Result};

/// Past this a program is taken to be stuck on a dead disk, which must not keep the node's other volumes waiting.
const PATIENCE: Duration = Duration::from_secs(30);

static LOCK: OnceLock<File> = OnceLock::new();

/// Call it once, before running anything. It blocks.
pub fn outwait_earlier(lock_file: &Path) -> Result<()> {
    let action = format!("lock {}", lock_file.display());
    let file = File::create(lock_file).and_then(|_| File::open(lock_file)).doing(&action)?;
    let deadline = Instant::now() + PATIENCE;
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(20)),
            Err(TryLockError::WouldBlock) => {
                tracing::warn!("going on although a program that the last agent started is still running");
                std::fs::remove_file(lock_file).doing(action)?;
                return outwait_earlier(lock_file);
            }
            locked => {
                locked.doing(action)?;
                LOCK.get_or_init(|| file);
                return Ok(());
            }
        }
    }
}

/// It reads as empty, and takes no writes.
pub(super) fn shared_lock() -> Result<Stdio> {
    LOCK.get()
        .map_or_else(|| Ok(Stdio::null()), |file| file.try_clone().map(Stdio::from))
        .doing("share the lock on programs")
}
