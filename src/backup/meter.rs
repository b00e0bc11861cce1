//! How far a backup or a restore has come. Its threads write this, and a task copies it into a record.

use std::sync::Mutex;

use crate::{
    model::{backup::upload::Checkpoint, intake::Progress, size::Bytes},
    work::tasks::locked,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reached {
    pub read: Bytes,
    pub total: Bytes,
    pub sent: Bytes,
    /// For an upload, where it can go on.
    pub checkpoint: Option<Checkpoint>,
    /// For a restore, the offset before which everything is on the disk.
    pub flushed: Bytes,
}

impl Reached {
    /// A restore that was cut short writes a part twice, which does not count.
    pub fn as_progress(&self) -> Progress {
        Progress { offset: self.flushed, read: self.read.min(self.total), total: self.total, ..Progress::default() }
    }
}

#[derive(Default)]
pub struct Meter(Mutex<Reached>);

impl Meter {
    pub fn new(reached: Reached) -> Self {
        Self(Mutex::new(reached))
    }

    pub fn reached(&self) -> Reached {
        locked(&self.0).clone()
    }

    pub(super) fn note(&self, change: impl FnOnce(&mut Reached)) {
        change(&mut locked(&self.0));
    }

    pub(super) fn count(&self, bytes: usize) {
        self.note(|reached| reached.read = reached.read.plus(Bytes(bytes as u64)));
    }
}
