//! The limits on a tree's size, entries and depth, and the running count against them.

use std::{
    io::{self, Read},
    path::Path,
};

use crate::model::size::Bytes;

const MAX_DEPTH: usize = 128;

#[derive(Clone, Copy)]
pub struct Limits {
    pub size: Bytes,
    pub entries: u64,
}

impl Limits {
    pub const NONE: Self = Self { size: Bytes::MAX, entries: u64::MAX };
}

/// A running count of bytes and entries. Each method fails once a limit is exceeded.
#[derive(Clone, Copy)]
pub struct Tally {
    limits: Limits,
    size: Bytes,
    entries: u64,
}

impl Tally {
    pub fn new(limits: Limits) -> Self {
        Self { limits, size: Bytes(0), entries: 0 }
    }

    pub fn add_entry(&mut self, path: &Path) -> io::Result<()> {
        if path.components().count() > MAX_DEPTH {
            return Err(io::Error::other(format!("it is more than {MAX_DEPTH} directories deep")));
        }
        self.expect_entries(1).map(|()| self.entries += 1)
    }

    /// Fails if `count` more entries would be too many.
    pub fn expect_entries(&self, count: u64) -> io::Result<()> {
        if self.entries.saturating_add(count) > self.limits.entries {
            return Err(io::Error::other(format!(
                "it has more than {} entries; see --max-entries",
                self.limits.entries
            )));
        }
        Ok(())
    }

    pub fn add_bytes(&mut self, count: u64) -> io::Result<()> {
        self.size = self.size.plus(Bytes(count));
        if self.size > self.limits.size {
            return Err(io::Error::other(format!("it is larger than {}; see --max-size", self.limits.size)));
        }
        Ok(())
    }

    /// Copies and counts bytes. Stops at the limit, whatever size the source has announced.
    pub fn copy(&mut self, from: impl Read, to: &mut impl io::Write) -> io::Result<u64> {
        let count = io::copy(&mut from.take(self.limits.size.minus(self.size).0.saturating_add(1)), to)?;
        self.add_bytes(count).map(|()| count)
    }
}
