//! restic's locks. Any number of backups and restores share a repository, and a prune has it alone.
//!
//! A process writes its lock file and then reads the others, so of two that race at least one sees the other. Ages are
//! judged by the server's clock alone.

use std::{
    sync::{
        Arc, LazyLock, Mutex,
        mpsc::{self, RecvTimeoutError},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{id::Id, repository::Repository, tree::Time};
use crate::{
    backup::{
        bucket::Patience,
        error::{Result, unless_damaged},
    },
    model::id::random_token,
    work::{clock, tasks::locked},
};

pub const LOCKS: &str = "locks";
const REFRESH_INTERVAL: Duration = Duration::from_mins(1);
/// A holder that has not refreshed its lock for this long gives up, well before others take the lock for stale.
const GOOD_FOR: Duration = Duration::from_mins(3);
const OWN_STALE_SECONDS: i64 = 5 * 60;
const RESTIC_STALE_SECONDS: i64 = 30 * 60;
/// restic waits this long for a store whose listings lag.
const SETTLING_TIME: Duration = Duration::from_millis(200);
const LISTINGS: usize = 10;
const RELEASE_TIME: Duration = Duration::from_secs(5);

static THIS_PROCESS: LazyLock<String> = LazyLock::new(random_token);

#[derive(Clone, Serialize, Deserialize)]
struct LockFile {
    time: Time,
    #[serde(default)]
    exclusive: bool,
    #[serde(default)]
    hostname: String,
    #[serde(default)]
    username: String,
    #[serde(default)]
    pid: i64,
    /// Only in Cistern's locks.
    cistern1: Option<Holder>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Holder {
    name: String,
    process: String,
}

/// Released when it is dropped.
pub struct Lock {
    held: Arc<Held>,
    refresher: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

struct Held {
    repository: Repository,
    file: LockFile,
    /// Stays locked while the file is replaced or compared.
    current: Mutex<Id>,
    /// When the file was last written, by both clocks: one stands still while the machine sleeps, and one can be set.
    written: Mutex<(Instant, i64)>,
}

impl Lock {
    pub fn shared(repository: &Repository, holder: &str) -> Result<Self> {
        Self::take(repository, holder, false)
    }

    pub fn exclusive(repository: &Repository, holder: &str) -> Result<Self> {
        let lock = Self::take(repository, holder, true)?;
        thread::sleep(SETTLING_TIME);
        lock.confirm().map(|()| lock)
    }

    fn take(repository: &Repository, holder: &str, exclusive: bool) -> Result<Self> {
        let file = LockFile {
            time: Time::now(),
            exclusive,
            // restic breaks a lock that has its own host's name and no process there. No host has this name.
            hostname: "(cistern)".into(),
            username: "cistern".into(),
            pid: std::process::id().into(),
            cistern1: Some(Holder { name: holder.into(), process: THIS_PROCESS.clone() }),
        };
        let written = Mutex::new((Instant::now(), clock::now()));
        let current = Mutex::new(repository.save(LOCKS, &file)?);
        let held = Arc::new(Held { repository: repository.clone(), file, current, written });
        let ((sender, released), shared) = (mpsc::channel(), held.clone());
        let refresher = thread::spawn(move || {
            while released.recv_timeout(REFRESH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if let Err(error) = shared.refresh() {
                    tracing::warn!("cannot refresh a lock: {error}");
                }
            }
        });
        let lock = Self { held, refresher: Some((sender, refresher)) };
        lock.confirm().map(|()| lock)
    }

    /// Fails if the lock may have gone stale. Sends no request.
    pub fn check(&self) -> Result<()> {
        self.held.check()
    }

    /// Fails unless the lock is still in the bucket, and no other conflicts with it. Removes stale locks.
    pub fn confirm(&self) -> Result<()> {
        let (repository, own) = (&self.held.repository, locked(&self.held.current));
        'listing: for _ in 0..LISTINGS {
            let all = repository.list(LOCKS)?;
            let Some(now) = all.iter().find(|(id, _)| *id == *own).map(|(_, object)| object.modified) else {
                thread::sleep(SETTLING_TIME);
                continue;
            };
            for (id, object) in all.iter().filter(|(id, _)| *id != *own) {
                let other = match unless_damaged(repository.load::<LockFile>(LOCKS, *id))? {
                    // It was released, or replaced by a file that this listing lacks.
                    Some(None) => continue 'listing,
                    other => other.flatten(),
                };
                match judge(&self.held.file, other.as_ref(), now - object.modified) {
                    Verdict::Harmless => {}
                    Verdict::Stale => repository.delete(LOCKS, *id)?,
                    Verdict::Conflict => return Err(repository.busy(describe(other.as_ref()))),
                }
            }
            return self.check();
        }
        Err(repository.busy("this process's lock was removed"))
    }
}

impl Held {
    fn check(&self) -> Result<()> {
        let (instant, time) = *locked(&self.written);
        let is_fresh = instant.elapsed() < GOOD_FOR && clock::now() - time < GOOD_FOR.as_secs().cast_signed();
        if is_fresh { Ok(()) } else { Err(self.repository.busy("this process could not keep its lock")) }
    }

    /// A lock that has lapsed or was removed is never renewed: a prune may have come between.
    fn refresh(&self) -> Result<()> {
        let (repository, mut current) = (self.unstoppable(REFRESH_INTERVAL), locked(&self.current));
        let started = (Instant::now(), clock::now());
        if self.check().is_err() || repository.load::<LockFile>(LOCKS, *current)?.is_none() {
            locked(&self.written).1 = 0;
            return self.check();
        }
        let old = std::mem::replace(
            &mut *current,
            repository.save(LOCKS, &LockFile { time: Time::now(), ..self.file.clone() })?,
        );
        if self.check().is_ok() {
            *locked(&self.written) = started;
        }
        repository.delete(LOCKS, old)
    }

    fn unstoppable(&self, time: Duration) -> Repository {
        let mut repository = self.repository.clone();
        repository.bucket = repository.bucket.with_patience(Patience::at_most(time));
        repository
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some((sender, refresher)) = self.refresher.take() {
            drop(sender);
            drop(refresher.join());
        }
        if let Err(error) = self.held.unstoppable(RELEASE_TIME).delete(LOCKS, *locked(&self.held.current)) {
            tracing::warn!("a lock is left to go stale: {error}");
        }
    }
}

/// Whether any process has the repository locked, for a reader that cannot write a lock of its own.
pub fn is_locked_exclusively(repository: &Repository) -> Result<bool> {
    for (id, _) in repository.list(LOCKS)? {
        if unless_damaged(repository.load::<LockFile>(LOCKS, id))?.flatten().is_some_and(|lock| lock.exclusive) {
            return Ok(true);
        }
    }
    Ok(false)
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Harmless,
    Stale,
    Conflict,
}

/// `other` is `None` if it cannot be read, and so may be exclusive.
fn judge(own: &LockFile, other: Option<&LockFile>, age_in_seconds: i64) -> Verdict {
    let theirs = other.and_then(|other| other.cistern1.as_ref());
    let has_died = theirs.zip(own.cistern1.as_ref()).is_some_and(|(a, b)| a.name == b.name && a.process != b.process);
    if has_died || age_in_seconds > theirs.map_or(RESTIC_STALE_SECONDS, |_| OWN_STALE_SECONDS) {
        Verdict::Stale
    } else if own.exclusive || other.is_none_or(|other| other.exclusive) {
        Verdict::Conflict
    } else {
        Verdict::Harmless
    }
}

fn describe(lock: Option<&LockFile>) -> String {
    match lock {
        None => "it has a lock that cannot be read".into(),
        Some(LockFile { cistern1: Some(_), exclusive: true, .. }) => "it is being pruned".into(),
        Some(LockFile { cistern1: Some(_), .. }) => "a backup or a restore is running".into(),
        Some(LockFile { hostname, pid, .. }) => format!("restic has locked it, as process {pid} on {hostname:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    fn lock(exclusive: bool, holder: Option<(&str, &str)>) -> LockFile {
        let cistern1 = holder.map(|(name, process)| Holder { name: name.into(), process: process.into() });
        LockFile { time: Time::now(), exclusive, hostname: String::new(), username: String::new(), pid: 1, cistern1 }
    }

    #[test]
    fn a_lock_counts_until_it_is_stale_or_its_process_is_known_to_be_dead() {
        let (us, peer) = (Some(("a", "1")), Some(("b", "2")));
        for (is_exclusive, other, age, verdict) in [
            (false, Some(lock(false, None)), 0, Harmless),
            (false, Some(lock(true, None)), 1800, Conflict),
            (false, Some(lock(true, None)), 1801, Stale),
            (true, Some(lock(false, peer)), 300, Conflict),
            (true, Some(lock(false, peer)), 301, Stale),
            (true, Some(lock(false, peer)), -9000, Conflict),
            (true, Some(lock(false, us)), 0, Conflict),
            (false, Some(lock(true, Some(("a", "0")))), 0, Stale),
            (false, None, 1800, Conflict),
        ] {
            assert_eq!(judge(&lock(is_exclusive, us), other.as_ref(), age), verdict, "at {age}");
        }
    }
}
