//! What one sync gives its fetcher: the published tree, room for a new tree, the limits and the deadline.

use std::time::{Duration, Instant};

use super::{
    atomic_writer::{AtomicWriter, Published},
    builder::Builder,
    limits::{Limits, Tally},
    version::Version,
};
use crate::host::dir::Dir;

pub struct Job {
    pub writer: AtomicWriter,
    /// The source's fingerprint.
    pub source: String,
    /// The published tree, if it is intact and came from this source.
    pub current: Option<Published>,
    /// For temporary files. Removed when the sync ends.
    pub work: Dir,
    /// The new tree, which starts empty.
    pub tree: Dir,
    pub limits: Limits,
    pub deadline: Instant,
}

impl Job {
    pub fn builder(&self) -> Builder<'_> {
        Builder::new(&self.tree, Tally::new(self.limits))
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Returns the published version, unless its tree has to be built again.
    pub fn current_version(&self) -> Option<&Version> {
        self.current.as_ref().map(|current| &current.version).filter(|version| version.checked)
    }

    /// Returns `current_version` if it is at `revision`.
    pub fn current_at(&self, revision: &str) -> Option<Version> {
        self.current_version().filter(|version| version.revision == revision).cloned()
    }
}
