//! One pool of this node: its storage, its config, its neighbours on the same space, and its line in the node's report.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    accounts::Accounts,
    schedule::CheckSchedule,
    shared_space::{Gate, SharedSpace},
};
use crate::{
    host::error::IoContext,
    model::{
        config::{Backing, PoolConfig},
        error::ModelError,
        id::VolumeId,
        node::{Fullness, PoolReport, Space},
        record::placement::Allocation,
        size::Bytes,
    },
    storage::{capacity, error::Result, lvm::unmanaged::UnmanagedLvs, pool::Pool, pool_status::PoolStatus},
    work::tasks::blocking,
};

pub struct NamedPool {
    pub name: String,
    pub storage: Arc<dyn Pool>,
    /// Kept apart from `config`, whose lock must not be taken under that of `accounts` or `reports`.
    is_thin: bool,
    space: Arc<SharedSpace<NamedPool>>,
    config: watch::Sender<PoolConfig>,
    /// Cancelled once the pool is taken out of the config. Work that is using the pool goes on to its end.
    pub(super) dropped: CancellationToken,
    has_answered: AtomicBool,
    pub(super) gate: Arc<Gate>,
    pub(super) accounts: Accounts,
    pub(super) schedule: CheckSchedule,
    /// The reports of all the node's pools.
    reports: watch::Sender<Vec<PoolReport>>,
}

impl NamedPool {
    pub(super) fn new(
        config: PoolConfig,
        storage: Arc<dyn Pool>,
        space: Arc<SharedSpace<NamedPool>>,
        reports: watch::Sender<Vec<PoolReport>>,
    ) -> Arc<Self> {
        let pool = Arc::new(Self {
            name: config.name.clone(),
            storage,
            is_thin: matches!(config.backing, Backing::Thin { .. }),
            config: watch::Sender::new(config),
            dropped: CancellationToken::new(),
            has_answered: AtomicBool::new(false),
            gate: space.gate(),
            space,
            accounts: Accounts::default(),
            schedule: CheckSchedule::default(),
            reports,
        });
        pool.space.add(&pool);
        pool
    }

    pub fn config(&self) -> watch::Receiver<PoolConfig> {
        self.config.subscribe()
    }

    /// Applies `config` in place. Returns false if a new pool is needed: the config names other storage, or the storage
    /// has never been found and may now be made.
    pub(super) fn reconfigure(&self, config: &PoolConfig) -> bool {
        let old = self.config.borrow().clone();
        if old == *config {
            return true;
        }
        let stays = old.name == config.name && old.has_storage_of(config) && self.has_answered.load(Ordering::Relaxed);
        if stays {
            self.storage.reconfigure(config);
            self.accounts.forget_status();
            self.config.send_replace(config.clone());
        }
        stays
    }

    pub fn unmanaged_lvs(&self) -> Result<UnmanagedLvs<'_>, ModelError> {
        let no_lvs = || ModelError::invalid("pool", format!("{} is a file pool, and has no LVs to import", self.name));
        self.storage.unmanaged_lvs().ok_or_else(no_lvs)
    }

    pub fn allocation(&self, status: &PoolStatus, size: Bytes) -> Allocation {
        Allocation { pool: Some(self.name.clone()), pool_identity: Some(status.identity.clone()), size }
    }

    /// Sets the room that is kept for the snapshots of `volume`. Returns whether the amount has changed.
    pub fn set_aside(&self, volume: &VolumeId, size: Bytes) -> bool {
        self.accounts.set_aside(volume, size)
    }

    /// Runs the storage's own background work, such as growing a thin pool, for as long as this is polled.
    pub(super) async fn maintain(&self) {
        self.storage.maintain(&|| self.outdate()).await;
    }

    /// Drops the latest status, and asks for a new check.
    fn outdate(&self) {
        self.accounts.forget_status();
        self.schedule.check_now();
    }

    /// The other pools on its filesystem or in its volume group.
    fn neighbours(&self) -> Vec<Arc<Self>> {
        let mut pools = self.space.pools();
        pools.retain(|pool| pool.name != self.name && !pool.dropped.is_cancelled());
        pools
    }

    pub(super) fn shares_a_filesystem(&self) -> bool {
        self.space.is_filesystem() && !self.neighbours().is_empty()
    }

    fn outdate_neighbours(&self) {
        self.neighbours().iter().for_each(|pool| pool.outdate());
    }

    /// The storage's status, less what other pools have promised of the same space.
    pub(super) async fn storage_status(&self, volume: Option<&VolumeId>) -> Result<PoolStatus> {
        let mut status = self.storage.status(volume).await?;
        if self.shares_a_filesystem() {
            let own = self.config.borrow().clone();
            let others: Vec<_> =
                self.neighbours().iter().map(|pool| (pool.config.borrow().clone(), pool.accounts.promised())).collect();
            let most = blocking(move || {
                capacity::beside_other_files(&own, &others).doing("measure the other pools on its filesystem")
            });
            status.space = Space::new(status.space.available.min(most.await?), status.space.unit);
        }
        Ok(status)
    }

    pub(super) fn report_status(&self, status: &PoolStatus) {
        self.has_answered.store(true, Ordering::Relaxed);
        self.schedule.set_pressure(status.pressure);
        self.report(status.space, Some(status.fullness), status.wiping, status.problem.clone());
    }

    pub(super) fn report_problem(&self, problem: String) {
        self.report(Space::default(), None, Bytes(0), Some(problem));
    }

    /// Reports that a volume of `size` has been removed, and leaves the exact figures to a later status check, which a
    /// burst of removals then shares. Returns false, and does nothing, if the pool has a problem that this may have ended.
    pub fn report_removed(&self, size: Bytes) -> bool {
        let is_reported = self.reports.send_if_modified(|reports| {
            let own = reports.iter_mut().find(|report| report.name == self.name && report.problem.is_none());
            let Some(PoolReport { space, wiping, .. }) = own else { return false };
            if self.storage.is_sparse() {
                *space = Space::new(space.available.plus(size), space.unit);
            } else {
                *wiping = Some(wiping.unwrap_or_default().plus(size));
            }
            true
        });
        if is_reported {
            self.schedule.check_when_quiet();
            if self.space.is_filesystem() {
                self.neighbours().iter().for_each(|pool| pool.schedule.check_when_quiet());
            }
        }
        is_reported
    }

    pub(super) fn report_taken(&self, size: Bytes) {
        self.reports.send_modify(|reports| {
            for PoolReport { space, .. } in reports.iter_mut().filter(|report| report.name == self.name) {
                *space = Space::new(space.available.minus(size), space.unit);
            }
        });
        if self.space.is_filesystem() {
            self.outdate_neighbours();
        }
    }

    /// Updates the pool's report. A pool with a problem offers no room.
    fn report(&self, space: Space, fullness: Option<Fullness>, wiping: Bytes, problem: Option<String>) {
        let space = if problem.is_some() { Space { available: Bytes(0), ..space } } else { space };
        let mut affects_neighbours = false;
        self.reports.send_if_modified(|reports| {
            let own = reports.iter_mut().find(|report| report.name == self.name);
            let Some(report) = own.filter(|_| !self.dropped.is_cancelled()) else { return false };
            if let Some(problem) = problem.as_ref().filter(|_| report.problem != problem) {
                tracing::warn!(pool = self.name, "taking no new volumes: {problem}");
            }
            let size = |fullness: Option<Fullness>| fullness.map(|fullness| fullness.size);
            // A thin pool takes from its group only by growing.
            affects_neighbours = if self.is_thin {
                size(report.fullness).is_some_and(|before| Some(before) != size(fullness))
            } else {
                self.space.is_filesystem() && report.space != space
            };
            let new = PoolReport {
                space,
                fullness,
                wiping: (wiping > Bytes(0)).then_some(wiping),
                problem,
                ..report.clone()
            };
            std::mem::replace(report, new.clone()) != new
        });
        if affects_neighbours {
            self.outdate_neighbours();
        }
    }
}

/// The free extents of a volume group that its thick pool has promised, which a thin pool must not grow into.
pub(super) fn promised_extents(group: &SharedSpace<NamedPool>) -> Bytes {
    let promised = |pool: &Arc<NamedPool>| match pool.config.borrow().backing {
        Backing::Thick { layout, .. } => pool.accounts.promised().times(if layout.raid.is_some() { 2.0 } else { 1.0 }),
        _ => Bytes(0),
    };
    group.pools().iter().filter(|pool| !pool.dropped.is_cancelled()).map(promised).sum()
}
