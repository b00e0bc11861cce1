//! The controller's use cases. They write records and wait for agents; they never touch storage.

mod admission;
mod copy;
pub mod create;
pub mod delete;
mod grant;
pub mod group;
pub mod helpers;
pub mod import;
mod namesake;
pub mod placement;
pub mod query;
mod records;
pub mod request;
pub mod retire;
pub mod revise;
pub mod scheduling;
pub mod snapshot;
pub mod tenants;
mod watch;

use std::{sync::Arc, time::Instant};

use self::{scheduling::NfsRota, tenants::Tenants};
use crate::store::Store;

/// What the calls that make a record need, besides the store.
pub struct Provisioner {
    pub store: Arc<dyn Store>,
    /// `None` in `standalone`, which has no claims.
    tenants: Option<Tenants>,
    /// Whether anything will start the servers of shares.
    has_shares: bool,
    pub nfs: NfsRota,
    started: Instant,
}

impl Provisioner {
    pub fn new(store: Arc<dyn Store>, tenants: Option<Tenants>, has_shares: bool) -> Arc<Self> {
        Arc::new(Self { store, tenants, has_shares, nfs: NfsRota::default(), started: Instant::now() })
    }
}
