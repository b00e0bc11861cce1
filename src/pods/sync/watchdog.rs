//! Holds git and rsync to a sync's limits while they run, by watching the directory that they write to.

use std::{
    collections::HashSet,
    ffi::OsStr,
    io,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use super::limits::{Limits, Tally};
use crate::{
    host::{
        dir::Dir,
        error::{HostError, IoContext},
        tree::{self, Visitor},
    },
    work::tasks::blocking,
};

const MIN_PAUSE: Duration = Duration::from_millis(10);
/// A pause is this many times as long as the look before it took.
const PAUSE_FACTOR: u32 = 10;

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub bytes: u64,
    pub entries: u64,
}

/// Resolves once `directory` holds more than `limits` allow, beyond what is `free`.
pub async fn over_limits(directory: PathBuf, limits: Limits, free: Usage) -> HostError {
    loop {
        let started = Instant::now();
        let (Usage { bytes, entries }, mut tally) = (measure(directory.clone()).await, Tally::new(limits));
        let checked = tally
            .add_bytes(bytes.saturating_sub(free.bytes))
            .and(tally.expect_entries(entries.saturating_sub(free.entries)));
        if let Err(error) = checked.doing("accept the download") {
            return error;
        }
        tokio::time::sleep(MIN_PAUSE.max(started.elapsed() * PAUSE_FACTOR)).await;
    }
}

/// Returns as much as could be seen. The finished tree is held to the limits exactly.
pub async fn measure(directory: PathBuf) -> Usage {
    let look = move || {
        let mut meter = Meter::default();
        drop(Dir::open(&directory).and_then(|root| tree::walk(root, &mut meter)));
        Ok::<_, HostError>(meter.usage)
    };
    blocking(look).await.unwrap_or_default()
}

#[derive(Default)]
struct Meter {
    usage: Usage,
    /// A file that is renamed during the walk can be met twice.
    inodes: HashSet<u64>,
}

impl Visitor for Meter {
    fn file(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
        let file = parent.entry(name).symlink_metadata()?;
        if self.inodes.insert(file.ino()) {
            self.usage.bytes = self.usage.bytes.saturating_add(file.len());
            self.usage.entries += 1;
        }
        Ok(())
    }

    fn enter(&mut self, _: &OsStr) -> io::Result<()> {
        self.usage.entries += 1;
        Ok(())
    }
}
