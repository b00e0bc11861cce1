//! One lock per volume, so that a slow volume never holds up another.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use tokio::sync::OwnedMutexGuard;

use super::tasks::locked;

/// How long `acquire` waits: enough for pods that start together to queue up, and short of any caller's timeout.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(8);

/// The named lock was still held by someone else at the timeout.
#[derive(Debug)]
pub struct LockBusy(pub String);

#[derive(Default)]
pub struct Locks(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl Locks {
    pub async fn acquire(&self, volume: &str) -> Result<OwnedMutexGuard<()>, LockBusy> {
        tokio::time::timeout(ACQUIRE_TIMEOUT, self.lock_of(volume).lock_owned())
            .await
            .map_err(|_| LockBusy(volume.into()))
    }

    pub fn try_acquire(&self, volume: &str) -> Option<OwnedMutexGuard<()>> {
        self.lock_of(volume).try_lock_owned().ok()
    }

    fn lock_of(&self, volume: &str) -> Arc<tokio::sync::Mutex<()>> {
        let mut locks = locked(&self.0);
        locks.retain(|_, lock| lock.strong_count() > 0);
        locks.get(volume).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lock = Arc::default();
            locks.insert(volume.into(), Arc::downgrade(&lock));
            lock
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_held_lock_turns_away_only_its_own_volume() {
        let locks = Locks::default();
        let held = locks.acquire("a").await.unwrap();
        assert!(matches!(locks.acquire("a").await, Err(LockBusy(_))));
        assert!(locks.acquire("b").await.is_ok());
        drop(held);
        assert!(locks.acquire("a").await.is_ok());
    }
}
