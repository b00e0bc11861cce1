//! Hands out a pool's room to one piece of work at a time, so that no room is promised twice.

use tokio::sync::{MutexGuard, SemaphorePermit};

use super::{accounts::Reservation, pool::NamedPool, schedule::STATUS_INTERVAL, shared_space::PERMITS};
use crate::{
    model::{error::ModelError, id::VolumeId, size::Bytes},
    storage::{
        error::{Result, StorageError},
        pool_status::{PoolStatus, Pressure},
    },
};

/// While an admission is held, nothing else of Cistern's is given space from the pool.
pub struct Admission<'a> {
    pool: &'a NamedPool,
    _held: MutexGuard<'a, ()>,
}

/// The room for a new volume. Status checks wait until the permit is dropped, so none can miss that volume or count it
/// twice.
pub struct Permit<'a> {
    pool: &'a NamedPool,
    size: Bytes,
    _held: Option<SemaphorePermit<'a>>,
}

pub async fn admit(pool: &NamedPool) -> Admission<'_> {
    Admission { pool, _held: pool.gate.admission.lock().await }
}

/// Checks the pool's status, so that the node's report is up to date.
pub async fn refresh(pool: &NamedPool) -> Result<()> {
    admit(pool).await.status(None).await.map(drop)
}

/// Takes newly configured disks into the pool, and refreshes it. A disk that cannot be added is only logged: the pool
/// is as good as it was.
pub(super) async fn add_disks_and_refresh(pool: &NamedPool) -> Result<()> {
    if let Err(error) = pool.storage.add_new_disks().await {
        tracing::warn!(pool = pool.name, "its devices are not all in use yet: {error}");
    }
    refresh(pool).await
}

impl<'a> Admission<'a> {
    /// Reads the status of the pool and of `volume` in it, and updates what the node reports about the pool.
    pub async fn status(&self, volume: Option<&VolumeId>) -> Result<PoolStatus> {
        self.status_for(volume, None).await
    }

    /// Like `status`, but the room includes what is set aside for the snapshots of `beneficiary`.
    pub async fn status_for(&self, volume: Option<&VolumeId>, beneficiary: Option<&VolumeId>) -> Result<PoolStatus> {
        let pool = self.pool;
        drop(pool.gate.permits.acquire_many(PERMITS).await);
        // Read first: work that ends during the status check is then counted twice rather than not at all.
        let reserved = pool.accounts.reserved();
        pool.accounts.forget_status();
        let problem = match pool.storage_status(volume).await {
            Ok(status) => {
                return Ok(pool
                    .accounts
                    .note_status(&status, reserved, beneficiary, |status| pool.report_status(status)));
            }
            // These concern the one volume, and say nothing about the pool.
            Err(error @ (StorageError::Model(ModelError::NotOurs { .. }) | StorageError::BadLabel { .. })) => {
                return Err(error);
            }
            Err(StorageError::PoolUnusable { problem, .. }) => problem,
            Err(error) => error.to_string(),
        };
        pool.report_problem(problem.clone());
        Err(StorageError::PoolUnusable { pool: pool.name.clone(), problem })
    }

    /// The latest status, if it can stand in for a fresh one: it is not overdue, shows no trouble, and has twice the
    /// room that is needed. So no volume is ever refused, or given the last of the room, on an old figure.
    pub async fn recent_status(&self, needed: impl FnOnce(&PoolStatus) -> Option<Bytes>) -> Option<PoolStatus> {
        let (status, at) = self.pool.accounts.latest_status().filter(|_| !self.pool.shares_a_filesystem())?;
        let is_calm = at.elapsed() < STATUS_INTERVAL && status.problem.is_none() && status.pressure == Pressure::Low;
        let is_ample =
            needed(&status)?.times(2.0) <= status.space.available && status.slots.is_none_or(|slots| slots > 0);
        (is_calm && is_ample && self.pool.storage.is_unchanged_since(&status).await).then_some(status)
    }

    /// Fails unless a pool with this `status` can give `size` more.
    pub fn check_room(&self, status: &PoolStatus, size: Bytes) -> Result<()> {
        let (pool, available) = (self.pool.name.clone(), status.space.available);
        match &status.problem {
            Some(problem) => Err(StorageError::PoolUnusable { pool, problem: problem.clone() }),
            None if size > available => Err(StorageError::shortage(pool, size, available, status.gain_from_wipes)),
            None => Ok(()),
        }
    }

    pub fn reserve(&self, size: Bytes) -> Reservation {
        self.pool.accounts.reserve(size)
    }

    /// Ends the admission, and lets the next one count `size` as taken.
    pub async fn into_permit(self, size: Bytes) -> Permit<'a> {
        let held = self.pool.gate.permits.acquire().await.ok();
        self.pool.accounts.deduct(size);
        Permit { pool: self.pool, size, _held: held }
    }
}

impl Permit<'_> {
    /// Reports the room as taken, without another status check.
    pub fn finish(self) {
        self.pool.report_taken(self.size);
    }
}
