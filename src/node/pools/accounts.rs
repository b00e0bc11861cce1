//! What a pool has promised that its storage does not show yet, and its latest status with that deducted.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Instant,
};

use crate::{
    model::{id::VolumeId, node::Space, size::Bytes},
    storage::pool_status::PoolStatus,
    work::tasks::locked,
};

#[derive(Default)]
pub(super) struct Accounts {
    /// For each volume, the room that only its snapshots may take.
    set_aside: Mutex<HashMap<VolumeId, Bytes>>,
    /// The sum of all `Reservation`s.
    reserved: Arc<AtomicU64>,
    /// The latest status and its time, less what has been taken since. A new promise clears it.
    latest: Mutex<Option<(PoolStatus, Instant)>>,
}

/// Space that work in flight is about to take. Status checks count the space as taken until this is dropped.
pub struct Reservation(Arc<AtomicU64>, Bytes);

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1.0, Ordering::SeqCst);
    }
}

impl Accounts {
    /// Sets the room that is kept for the snapshots of `volume`. Returns whether the amount has changed.
    pub fn set_aside(&self, volume: &VolumeId, size: Bytes) -> bool {
        let mut all = locked(&self.set_aside);
        let before = if size == Bytes(0) { all.remove(volume) } else { all.insert(volume.clone(), size) };
        if size > before.unwrap_or_default() {
            self.forget_status();
        }
        before.unwrap_or_default() != size
    }

    pub fn reserve(&self, size: Bytes) -> Reservation {
        self.forget_status();
        self.reserved.fetch_add(size.0, Ordering::SeqCst);
        Reservation(self.reserved.clone(), size)
    }

    pub fn reserved(&self) -> Bytes {
        Bytes(self.reserved.load(Ordering::SeqCst))
    }

    /// All the room that is set aside or reserved.
    pub fn promised(&self) -> Bytes {
        locked(&self.set_aside).values().copied().sum::<Bytes>().plus(self.reserved())
    }

    pub fn latest_status(&self) -> Option<(PoolStatus, Instant)> {
        locked(&self.latest).clone()
    }

    pub fn forget_status(&self) {
        locked(&self.latest).take();
    }

    /// Takes a new volume of `size` off the room in the latest status.
    pub fn deduct(&self, size: Bytes) {
        if let Some((latest, _)) = &mut *locked(&self.latest) {
            latest.space = Space::new(latest.space.available.minus(size), latest.space.unit);
            latest.slots = latest.slots.map(|slots| slots.saturating_sub(1));
        }
    }

    /// Deducts the promises from the storage's `status`, passes the result to `report`, and keeps it as the latest.
    /// Returns the status for the snapshots of `beneficiary`, which may also take what is set aside for them.
    pub fn note_status(
        &self,
        status: &PoolStatus,
        reserved: Bytes,
        beneficiary: Option<&VolumeId>,
        report: impl FnOnce(&PoolStatus),
    ) -> PoolStatus {
        // Held to the end, so that room which is set aside meanwhile clears the status that is kept here.
        let set_aside = locked(&self.set_aside);
        let space = status.space;
        let status_for = |beneficiary: Option<&VolumeId>| {
            let others = set_aside.iter().filter(|(id, _)| Some(*id) != beneficiary).map(|(_, size)| *size);
            let promised = reserved.plus(others.sum());
            let deficit = status.deficit.plus(promised.minus(space.available));
            PoolStatus { space: Space::new(space.available.minus(promised), space.unit), deficit, ..status.clone() }
        };
        let latest = PoolStatus { volume: None, ..status_for(None) };
        report(&latest);
        *locked(&self.latest) = Some((latest, Instant::now()));
        status_for(beneficiary)
    }
}
