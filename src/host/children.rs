//! Makes a restarted agent wait for the programs that its predecessor left running, so that none of
//! them changes storage unseen.
//!
//! Every program inherits a locked file as its standard input or output, because lvm keeps those
//! descriptors and daemons close them.

use std::{
    fs::{File, TryLockError},
    path::Path,
    process::Stdio,
    sync::OnceLock,
    time::{Duration, Instant},
};

use super::error::{IoContext, Result};

/// After this, a program is assumed to be stuck on a dead disk, which must not keep the node's other volumes waiting.
const EARLIER_PROGRAMS_TIMEOUT: Duration = Duration::from_secs(30);

static LOCK: OnceLock<File> = OnceLock::new();

/// Waits for an earlier agent's programs to exit, and takes the lock. Call once, before running any program. Blocks.
pub fn outwait_earlier(lock_file: &Path) -> Result<()> {
    let action = format!("lock {}", lock_file.display());
    let file = File::create(lock_file).and_then(|_| File::open(lock_file)).doing(&action)?;
    let deadline = Instant::now() + EARLIER_PROGRAMS_TIMEOUT;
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

/// The locked file, as a child's standard input or output. Reads find it empty, and writes fail.
pub(super) fn shared_lock() -> Result<Stdio> {
    LOCK.get()
        .map_or_else(|| Ok(Stdio::null()), |file| file.try_clone().map(Stdio::from))
        .doing("share the lock on programs")
}
