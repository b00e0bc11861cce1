//! The use cases behind CSI's controller calls. The controller and `standalone` run them, and so do the commands that
//! import, adopt, move or retire volumes.
//!
//! A call writes records and waits for agents, and never touches storage. A repeated call joins the first.

mod admission;
pub mod backups;
mod companions;
pub mod consent;
mod copy;
pub mod create;
pub mod delete;
mod grant;
pub mod group;
pub mod helpers;
pub mod import;
pub mod legs;
pub mod limits;
mod namesake;
pub mod placement;
pub mod policies;
pub mod query;
mod quota;
mod records;
mod replay;
pub mod request;
mod restored;
pub mod retire;
pub mod revise;
pub mod scheduling;
mod secrets;
pub mod snapshot;
pub mod snapshot_lookup;
pub mod sources;
pub mod tenants;
mod upload;
mod watch;

use std::{sync::Arc, time::Instant};

use self::{backups::Backups, scheduling::NfsRota, tenants::Tenants};
use crate::{kube::claims::Claims, store::Store, work::locks::Locks};

/// What the calls that create or change a record, or look into a bucket, need. The other calls take only the store.
pub struct Provisioner {
    pub store: Arc<dyn Store>,
    pub backups: Arc<Backups>,
    /// `None` in `standalone`, which has no claims.
    tenants: Option<Tenants>,
    /// Whether anything will start the servers of shares.
    has_shares: bool,
    nfs: NfsRota,
    /// Puts the calls that count against a namespace's limits in line.
    namespaces: Locks,
    started: Instant,
}

impl Provisioner {
    pub fn new(backups: Arc<Backups>, tenants: Option<Tenants>, has_shares: bool) -> Arc<Self> {
        let store = backups.store.clone();
        Arc::new(Self {
            store,
            backups,
            tenants,
            has_shares,
            nfs: NfsRota::default(),
            namespaces: Locks::default(),
            started: Instant::now(),
        })
    }

    /// Returns the rota that picks the agent for NFS work, for the watchdog to share.
    pub fn nfs_rota(&self) -> NfsRota {
        self.nfs.clone()
    }

    fn claims(&self) -> Option<&Claims> {
        self.tenants.as_ref().map(Tenants::claims)
    }
}
