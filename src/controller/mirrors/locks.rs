//! One lock for each namespace, since a decision can touch several mirrors and their sources.

use tokio::sync::OwnedMutexGuard;

use crate::{
    controller::error::{ControllerError, Result},
    work::{
        locks::{LockBusy, Locks},
        queue::Requeue,
    },
};

#[derive(Default)]
pub struct NamespaceLocks(Locks);

impl NamespaceLocks {
    /// Waits a few seconds for the lock, and then fails with `NamespaceLocked`. Never wait for an agent while holding
    /// it.
    pub async fn acquire(&self, namespace: &str) -> Result<OwnedMutexGuard<()>> {
        self.0.acquire(namespace).await.map_err(|LockBusy(namespace)| ControllerError::NamespaceLocked(namespace))
    }
}

/// Turns a reconcile that did not get its lock into a requeue, which is not reported as a failure.
pub fn requeue_if_locked(outcome: Result<()>) -> Result<Requeue> {
    match outcome {
        Ok(()) => Ok(Requeue::No),
        Err(ControllerError::NamespaceLocked(_)) => Ok(Requeue::WithBackoff),
        Err(error) => Err(error),
    }
}
