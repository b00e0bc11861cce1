//! One pool of this node: who may take room from it, and the latest word on it.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use tokio::sync::{MutexGuard, Notify, SemaphorePermit, watch};
use tokio_util::sync::CancellationToken;

use super::shared_space::{Gate, PERMITS, SharedSpace};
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
    node::error::{NodeError, Result},
    storage::{
        capacity,
        error::StorageError,
        lvm::{thin::ThinPool, thin_watch::grow_as_it_fills, unmanaged::UnmanagedLvs},
        pool::Pool,
        pool_status::{PoolStatus, Pressure},
    },
    work::tasks::{blocking, locked},
};

/// How soon a change made behind Cistern's back, such as a new disk, is noticed. With the sweep, that makes less than
/// one command a minute.
const STATUS_INTERVAL: Duration = Duration::from_secs(70);
/// Well within the minute for which a full thin pool makes writes wait before it fails them.
const STRAINED_INTERVAL: Duration = Duration::from_secs(10);

pub struct NamedPool {
    pub name: String,
    pub storage: Arc<dyn Pool>,
    /// The same storage, if it is a thin pool.
    thin: Option<Arc<ThinPool>>,
    space: Arc<SharedSpace<NamedPool>>,
    config: watch::Sender<PoolConfig>,
    /// It has been taken out of the config. Work that has it goes on to its end.
    pub(super) dropped: CancellationToken,
    has_answered: AtomicBool,
    gate: Arc<Gate>,
    /// Asks for a status check before the next is due.
    outdated: Notify,
    /// For each volume, the room that only its snapshots may take.
    set_aside: std::sync::Mutex<HashMap<VolumeId, Bytes>>,
    reserved: Arc<AtomicU64>,
    /// The latest status check and its time, less what has been taken since.
    latest: std::sync::Mutex<Option<(PoolStatus, Instant)>>,
    strained: AtomicBool,
    reports: watch::Sender<Vec<PoolReport>>,
}

/// While this is held, nothing else of Cistern's is given space from the pool.
pub struct Admission<'a> {
    pool: &'a NamedPool,
    _held: MutexGuard<'a, ()>,
}

/// The room for a new volume. No status check is made until this is dropped, so none can miss that volume or count it twice.
pub struct Permit<'a> {
    pool: &'a NamedPool,
    size: Bytes,
    _held: Option<SemaphorePermit<'a>>,
}

/// Space that work in flight is about to take. Status checks count it as taken until this is dropped.
pub struct Reservation(Arc<AtomicU64>, Bytes);

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1.0, Ordering::SeqCst);
    }
}

impl NamedPool {
    pub(super) fn new(
        config: PoolConfig,
        storage: Arc<dyn Pool>,
        thin: Option<Arc<ThinPool>>,
        space: Arc<SharedSpace<NamedPool>>,
        reports: watch::Sender<Vec<PoolReport>>,
    ) -> Arc<Self> {
        let pool = Arc::new(Self {
            name: config.name.clone(),
            storage,
            thin,
            config: watch::Sender::new(config),
            dropped: CancellationToken::new(),
            has_answered: AtomicBool::new(false),
            gate: space.gate(),
            space,
            outdated: Notify::new(),
            set_aside: std::sync::Mutex::default(),
            reserved: Arc::default(),
            latest: std::sync::Mutex::default(),
            strained: AtomicBool::new(false),
            reports,
        });
        pool.space.add(&pool);
        pool
    }

    pub fn config(&self) -> watch::Receiver<PoolConfig> {
        self.config.subscribe()
    }

    /// False if that takes a new pool: the storage is another, or has never been found and may now be made.
    pub(super) fn reconfigure(&self, config: &PoolConfig) -> bool {
        let old = self.config.borrow().clone();
        if old == *config {
            return true;
        }
        let stays = old.name == config.name && old.has_storage_of(config) && self.has_answered.load(Ordering::Relaxed);
        if stays {
            self.storage.reconfigure(config);
            locked(&self.latest).take();
            self.config.send_replace(config.clone());
        }
        stays
    }

    pub fn unmanaged_lvs(&self) -> Result<UnmanagedLvs<'_>> {
        Ok(self.storage.unmanaged_lvs().ok_or_else(|| {
            ModelError::invalid("pool", format!("{} is a file pool, and has no LVs to import", self.name))
        })?)
    }

    pub async fn admit(&self) -> Admission<'_> {
        Admission { pool: self, _held: self.gate.admission.lock().await }
    }

    pub fn allocation(&self, status: &PoolStatus, size: Bytes) -> Allocation {
        Allocation { pool: Some(self.name.clone()), pool_identity: Some(status.identity.clone()), size }
    }

    /// Says whether that is a change.
    pub fn set_aside(&self, volume: &VolumeId, size: Bytes) -> bool {
        let mut all = locked(&self.set_aside);
        let before = if size == Bytes(0) { all.remove(volume) } else { all.insert(volume.clone(), size) };
        if size > before.unwrap_or_default() {
            locked(&self.latest).take();
        }
        before.unwrap_or_default() != size
    }

    /// Sleeps until the pool should be looked at again.
    pub async fn until_due(&self) {
        for _ in 0..STATUS_INTERVAL.as_secs() / STRAINED_INTERVAL.as_secs() {
            let is_outdated = tokio::time::timeout(STRAINED_INTERVAL, self.outdated.notified()).await.is_ok();
            if is_outdated || self.strained.load(Ordering::Relaxed) {
                break;
            }
        }
    }

    /// Grows a thin pool as it fills, for as long as this is polled.
    pub async fn watch_fullness(&self) {
        if let Some(thin) = &self.thin {
            grow_as_it_fills(thin, || self.outdate()).await;
        }
    }

    fn outdate(&self) {
        locked(&self.latest).take();
        self.outdated.notify_one();
    }

    /// The room that is promised, and that the storage does not show yet.
    fn pending(&self) -> Bytes {
        locked(&self.set_aside).values().copied().sum::<Bytes>().plus(Bytes(self.reserved.load(Ordering::SeqCst)))
    }

    /// The other pools on its filesystem or in its volume group.
    fn neighbours(&self) -> Vec<Arc<Self>> {
        let mut pools = self.space.pools();
        pools.retain(|pool| pool.name != self.name && !pool.dropped.is_cancelled());
        pools
    }

    fn shares_a_filesystem(&self) -> bool {
        self.space.is_filesystem() && !self.neighbours().is_empty()
    }

    fn outdate_neighbours(&self) {
        self.neighbours().iter().for_each(|pool| pool.outdate());
    }

    /// A status check of the storage, less what other pools have promised of the same space.
    async fn storage_status(&self, volume: Option<&VolumeId>) -> Result<PoolStatus> {
        let mut status = self.storage.status(volume).await?;
        if self.shares_a_filesystem() {
            let own = self.config.borrow().clone();
            let others: Vec<_> =
                self.neighbours().iter().map(|pool| (pool.config.borrow().clone(), pool.pending())).collect();
            let most = blocking(move || {
                capacity::beside_other_files(&own, &others).doing("measure the other pools on its filesystem")
            });
            status.space = Space::new(status.space.available.min(most.await?), status.space.unit);
        }
        Ok(status)
    }

    /// A disk that cannot be added is only logged: the pool is as good as it was.
    pub async fn keep_up(&self) -> Result<()> {
        if let Err(error) = self.storage.add_new_disks().await {
            tracing::warn!(pool = self.name, "its devices are not all in use yet: {error}");
        }
        self.refresh().await
    }

    pub async fn refresh(&self) -> Result<()> {
        self.admit().await.status(None).await.map(drop)
    }

    fn report(&self, space: Space, fullness: Option<Fullness>, problem: Option<String>) {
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
            affects_neighbours = match self.thin {
                Some(_) => size(report.fullness).is_some_and(|before| Some(before) != size(fullness)),
                None => self.space.is_filesystem() && report.space != space,
            };
            let new = PoolReport { space, fullness, problem, ..report.clone() };
            std::mem::replace(report, new.clone()) != new
        });
        if affects_neighbours {
            self.outdate_neighbours();
        }
    }
}

impl<'a> Admission<'a> {
    /// Every look at a pool also updates what the node reports about it.
    pub async fn status(&self, volume: Option<&VolumeId>) -> Result<PoolStatus> {
        self.status_for(volume, None).await
    }

    /// The room in it includes what is set aside for the snapshots of `beneficiary`.
    pub async fn status_for(&self, volume: Option<&VolumeId>, beneficiary: Option<&VolumeId>) -> Result<PoolStatus> {
        drop(self.pool.gate.permits.acquire_many(PERMITS).await);
        // Read first: work that ends during the status check is then counted twice rather than not at all.
        let reserved = Bytes(self.pool.reserved.load(Ordering::SeqCst));
        locked(&self.pool.latest).take();
        let status = self.pool.storage_status(volume).await;
        let problem = match status {
            Ok(mut status) => {
                let (space, set_aside) = (status.space, locked(&self.pool.set_aside));
                let room_for = |beneficiary: Option<&VolumeId>| {
                    let others =
                        set_aside.iter().filter(|(id, _)| Some(*id) != beneficiary).map(|(_, size)| *size).sum();
                    Space::new(space.available.minus(reserved).minus(others), space.unit)
                };
                status.space = room_for(beneficiary);
                self.pool.has_answered.store(true, Ordering::Relaxed);
                self.pool.strained.store(status.pressure == Pressure::High, Ordering::Relaxed);
                self.pool.report(room_for(None), Some(status.fullness), status.problem.clone());
                let latest = PoolStatus { space: room_for(None), volume: None, ..status.clone() };
                *locked(&self.pool.latest) = Some((latest, Instant::now()));
                return Ok(status);
            }
            Err(error @ NodeError::Model(ModelError::NotOurs { .. })) => return Err(error),
            Err(NodeError::Storage(StorageError::PoolUnusable { problem, .. })) => problem,
            Err(error) => error.to_string(),
        };
        self.pool.report(Space::default(), None, Some(problem.clone()));
        Err(StorageError::PoolUnusable { pool: self.pool.name.clone(), problem }.into())
    }

    /// The latest status check, if it can stand in for a fresh one: it is not overdue, saw no trouble, and shows twice the
    /// room that is needed. So no volume is ever refused, or given the last of the room, on an old figure.
    pub async fn recent_status(&self, needed: impl FnOnce(&PoolStatus) -> Option<Bytes>) -> Option<PoolStatus> {
        let (status, at) = locked(&self.pool.latest).clone().filter(|_| !self.pool.shares_a_filesystem())?;
        let is_calm = at.elapsed() < STATUS_INTERVAL && status.problem.is_none() && status.pressure == Pressure::Low;
        let is_ample = needed(&status)?.times(2.0) <= status.space.available;
        (is_calm && is_ample && self.pool.storage.is_unchanged_since(&status).await).then_some(status)
    }

    /// Fails unless a pool in the state of `status check` can give `size` more.
    pub fn check_room(&self, status: &PoolStatus, size: Bytes) -> Result<()> {
        let pool = self.pool.name.clone();
        match &status.problem {
            Some(problem) => Err(StorageError::PoolUnusable { pool, problem: problem.clone() }.into()),
            None if size > status.space.available => {
                Err(StorageError::NoRoom { pool, needed: size, available: status.space.available }.into())
            }
            None => Ok(()),
        }
    }

    pub fn reserve(&self, size: Bytes) -> Reservation {
        locked(&self.pool.latest).take();
        self.pool.reserved.fetch_add(size.0, Ordering::SeqCst);
        Reservation(self.pool.reserved.clone(), size)
    }

    /// Ends the admission, and lets the next one count `size` as taken.
    pub async fn into_permit(self, size: Bytes) -> Permit<'a> {
        let held = self.pool.gate.permits.acquire().await.ok();
        if let Some((latest, _)) = &mut *locked(&self.pool.latest) {
            latest.space = Space::new(latest.space.available.minus(size), latest.space.unit);
        }
        Permit { pool: self.pool, size, _held: held }
    }
}

impl Permit<'_> {
    /// Reports the room as taken, without another look at the pool.
    pub fn finish(self) {
        self.pool.reports.send_modify(|reports| {
            for PoolReport { space, .. } in reports.iter_mut().filter(|report| report.name == self.pool.name) {
                *space = Space::new(space.available.minus(self.size), space.unit);
            }
        });
        if self.pool.space.is_filesystem() {
            self.pool.outdate_neighbours();
        }
    }
}

/// The free extents of a volume group that its thick pool has promised, which a thin pool must not grow into.
pub(super) fn promised_extents(group: &SharedSpace<NamedPool>) -> Bytes {
    let promised = |pool: &Arc<NamedPool>| match pool.config.borrow().backing {
        Backing::Thick { layout, .. } => pool.pending().times(if layout.raid.is_some() { 2.0 } else { 1.0 }),
        _ => Bytes(0),
    };
    group.pools().iter().filter(|pool| !pool.dropped.is_cancelled()).map(promised).sum()
}
