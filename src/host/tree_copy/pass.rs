//! One pass of a tree copy, which notes what has changed and copies what has stopped changing.
//!
//! Each entry has a stamp, a hash of its inode number, size and times. An entry is copied only by a pass that sees the
//! same stamp as an earlier pass. The pause between the two outlasts a tick of the server's clock, so any write that
//! the copy could miss changes the stamp.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::{self, Metadata},
    hash::{BuildHasher, RandomState},
    io,
    os::unix::fs::MetadataExt,
};

use super::entry;
use crate::{
    host::{
        dir::Dir,
        error::if_exists,
        tree::{self, Visitor},
    },
    work::stop::Stop,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// Nothing had changed, and nothing was left to copy: the target equals the source.
    Settled,
    /// Nothing had changed, but what was copied has yet to be checked.
    Copied,
    Changed,
}

/// What the passes so far have seen. Entries are keyed by a hash of their path, so that each costs a few words.
#[derive(Default)]
pub struct History {
    hasher: RandomState,
    passes: u32,
    entries: HashMap<u64, Seen>,
    /// A number for each directory of the target. A recreated directory gets a new one, and so starts with no entries.
    generations: HashMap<u64, u64>,
    directories_made: u64,
    /// Whether the source's timestamps are in whole seconds.
    pub has_coarse_times: bool,
}

struct Seen {
    stamp: u64,
    pass: u32,
    is_copied: bool,
}

pub struct Pass<'a> {
    history: &'a mut History,
    links: &'a Dir,
    stop: &'a Stop,
    /// Whether entries are copied even while they change.
    is_forced: bool,
    target: Dir,
    level: Level,
    above: Vec<Level>,
    outcome: Outcome,
}

/// A directory that the pass is in.
#[derive(Default)]
struct Level {
    key: u64,
    generation: u64,
    /// The sum of the keys of the directory's entries. Not every server updates a directory's times
    /// when its entries change.
    listing: u64,
}

impl<'a> Pass<'a> {
    pub fn new(history: &'a mut History, target: Dir, links: &'a Dir, is_forced: bool, stop: &'a Stop) -> Self {
        history.passes += 1;
        let (level, above) = (Level::default(), Vec::new());
        Self { history, links, stop, is_forced, target, level, above, outcome: Outcome::Settled }
    }

    pub fn run(mut self, source: &Dir) -> io::Result<Outcome> {
        tree::walk(source.child(".")?, &mut self)?;
        self.finish_directory(source)?;
        Ok(self.outcome)
    }

    fn key(&self, name: &OsStr, is_directory: bool) -> u64 {
        self.history.hasher.hash_one((self.level.generation, name, is_directory))
    }

    fn stamp(&mut self, file: &Metadata, listing: u64) -> u64 {
        self.history.has_coarse_times |= file.ctime_nsec() == 0;
        let times = (file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec());
        self.history.hasher.hash_one((file.ino(), file.len(), file.mode(), file.uid(), file.gid(), times, listing))
    }

    /// Notes an entry's stamp, and returns whether to copy the entry now.
    fn is_due(&mut self, key: u64, stamp: u64) -> bool {
        let pass = self.history.passes;
        if let Some(seen) = self.history.entries.get_mut(&key).filter(|seen| seen.stamp == stamp) {
            seen.pass = pass;
            if !seen.is_copied {
                self.outcome = self.outcome.max(Outcome::Copied);
            }
            return !seen.is_copied;
        }
        self.history.entries.insert(key, Seen { stamp, pass, is_copied: false });
        self.outcome = Outcome::Changed;
        self.is_forced
    }

    fn mark_copied(&mut self, key: u64, stamp: u64) {
        self.history.entries.insert(key, Seen { stamp, pass: self.history.passes, is_copied: true });
    }

    /// Makes the target's current directory writable and unfinished again. Call before any change to it.
    fn reopen_directory(&mut self) -> io::Result<()> {
        match self.history.entries.get_mut(&self.level.key) {
            Some(seen) if seen.is_copied => {
                seen.is_copied = false;
                entry::reopen(self.target.file())
            }
            _ => Ok(()),
        }
    }

    /// Removes `name` from the target and from the history.
    fn discard(&mut self, name: &OsStr) -> io::Result<()> {
        self.reopen_directory()?;
        for is_directory in [false, true] {
            let key = self.key(name, is_directory);
            self.history.entries.remove(&key);
            self.history.generations.remove(&key);
        }
        match if_exists(self.target.entry(name).symlink_metadata())? {
            Some(old) if old.is_dir() => tree::remove(&self.target, name),
            Some(_) => fs::remove_file(self.target.entry(name)),
            None => Ok(()),
        }
    }

    fn visit_file(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
        let pinned = parent.pin(name)?;
        let metadata = pinned.metadata()?;
        if metadata.is_dir() {
            // The file that was listed is gone.
            return Err(io::ErrorKind::NotFound.into());
        }
        let (key, stamp) = (self.key(name, false), self.stamp(&metadata, 0));
        self.level.listing = self.level.listing.wrapping_add(key);
        if !self.is_due(key, stamp) {
            return Ok(());
        }
        self.discard(name)?;
        let path = self.target.entry(name);
        let link = (metadata.nlink() > 1).then(|| self.links.entry(format!("{}-{stamp:x}", metadata.ino())));
        let linked = link.as_ref().map(|link| if_exists(fs::hard_link(link, &path))).transpose()?;
        if linked.flatten().is_none() {
            entry::copy(&pinned, &metadata, &path, self.stop)?;
            link.map_or(Ok(()), |link| fs::hard_link(path, link))?;
        }
        self.mark_copied(key, stamp);
        Ok(())
    }

    /// Removes what the source's directory no longer has, and then gives the target its owner, mode and times.
    fn finish_directory(&mut self, source: &Dir) -> io::Result<()> {
        let (key, stamp) = (self.level.key, self.stamp(&source.file().metadata()?, self.level.listing));
        if self.history.entries.get(&key).is_some_and(|seen| seen.stamp != stamp) {
            self.reopen_directory()?;
        }
        if !self.is_due(key, stamp) {
            return Ok(());
        }
        let mut gone = Vec::new();
        for entry in self.target.entries()? {
            let entry = entry?;
            let seen = self.history.entries.get(&self.key(&entry.file_name(), entry.file_type()?.is_dir()));
            if seen.is_none_or(|seen| seen.pass != self.history.passes) {
                gone.push(entry.file_name());
            }
        }
        gone.iter().try_for_each(|name| self.discard(name))?;
        self.mark_copied(key, stamp);
        entry::finish(source.file(), self.target.file())
    }
}

impl Visitor for Pass<'_> {
    fn enter(&mut self, name: &OsStr) -> io::Result<()> {
        self.stop.check()?;
        let key = self.key(name, true);
        self.level.listing = self.level.listing.wrapping_add(key);
        let generation = if let Some(known) = self.history.generations.get(&key) {
            *known
        } else {
            self.discard(name)?;
            self.target.create_child(name, 0o700)?;
            self.history.directories_made += 1;
            self.history.generations.insert(key, self.history.directories_made);
            self.history.directories_made
        };
        self.target = self.target.child(name)?;
        self.above.push(std::mem::replace(&mut self.level, Level { key, generation, listing: 0 }));
        Ok(())
    }

    fn leave(&mut self, directory: &Dir) -> io::Result<()> {
        let parent = self.target.parent()?;
        self.finish_directory(directory)?;
        self.target = parent;
        self.level = self.above.pop().unwrap_or_default();
        Ok(())
    }

    fn file(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
        self.stop.check()?;
        let error = match self.visit_file(parent, name) {
            Err(error) if is_race(&error) => error,
            visited => return visited,
        };
        self.outcome = Outcome::Changed;
        // A forced pass is the last, so it may leave out only a file that the server confirms to be gone.
        if self.is_forced && if_exists(parent.pin(name))?.is_some() {
            return Err(io::Error::new(io::ErrorKind::StaleNetworkFileHandle, error));
        }
        self.discard(name)
    }
}

/// Whether a failure means that an entry was removed, moved or replaced while the pass was at it.
pub fn is_race(error: &io::Error) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound, StaleNetworkFileHandle};
    matches!(error.kind(), NotFound | NotADirectory | StaleNetworkFileHandle)
        || error.raw_os_error() == Some(nix::libc::ELOOP)
}
