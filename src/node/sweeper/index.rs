//! What the searches for orphans have found, and whether those findings are still up to date.

use std::{collections::HashMap, fmt, sync::Mutex};

use tokio::sync::watch;

use crate::{
    model::{
        claim::ClaimRef,
        nfs::Export,
        orphan::OrphanStorage,
        record::{Record, placement::Storage},
        sweep::SweepReport,
    },
    node::pools::pool::NamedPool,
    work::tasks::locked,
};

pub enum Place<'a> {
    Pool(&'a NamedPool),
    Export(&'a Export),
}

impl Place<'_> {
    /// Whether the record's storage belongs here, made or not.
    pub(super) fn is_home_of(&self, record: &Record) -> bool {
        match (self, &record.placement.storage) {
            (Self::Pool(pool), Storage::Local { .. }) => record.pool() == Some(&pool.name),
            (Self::Export(export), Storage::Nfs(nfs)) => (&nfs.server, &nfs.share) == (&export.server, &export.share),
            _ => false,
        }
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool(pool) => write!(f, "pool {}", pool.name),
            Self::Export(export) => write!(f, "export {}", export.source()),
        }
    }
}

#[derive(Default)]
pub struct OrphanIndex {
    /// Goes up whenever records may have been lost. A new epoch starts a sweep, and outdates all earlier searches.
    pub(super) epoch: watch::Sender<u64>,
    /// The epoch in which the last finished sweep began.
    pub(super) swept: watch::Sender<u64>,
    /// What the last finished sweep found.
    pub report: watch::Sender<SweepReport>,
    /// For each place, the epoch of its last search and the claims whose data it found.
    claims: Mutex<HashMap<String, (u64, Vec<ClaimRef>)>>,
}

impl OrphanIndex {
    /// Outdates all earlier searches, and waits for the sweep that this starts.
    pub async fn sweep_again(&self) {
        self.outdate();
        let wanted = *self.epoch.borrow();
        drop(self.swept.subscribe().wait_for(|swept| *swept >= wanted).await);
    }

    pub fn outdate(&self) {
        self.epoch.send_modify(|epoch| *epoch += 1);
    }

    pub(super) fn note(&self, place: &Place<'_>, epoch: u64, orphans: &[OrphanStorage]) {
        let claims = orphans.iter().filter_map(OrphanStorage::heir).cloned().collect();
        locked(&self.claims).insert(place.to_string(), (epoch, claims));
    }

    /// Whether an up-to-date search has shown that `place` has no data of an earlier claim of this name.
    pub fn rules_out(&self, place: &Place<'_>, claim: &ClaimRef) -> bool {
        let now = *self.epoch.borrow();
        locked(&self.claims)
            .get(&place.to_string())
            .is_some_and(|(epoch, claims)| *epoch == now && !claims.iter().any(|earlier| earlier.is_namesake_of(claim)))
    }
}
