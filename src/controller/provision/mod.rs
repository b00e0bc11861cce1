//! The controller's use cases. They write records and wait for agents; they never touch storage.

mod copy;
pub mod create;
mod delete;
mod grant;
mod helpers;
pub mod import;
mod namesake;
pub mod placement;
mod query;
pub mod retire;
mod revise;
mod snapshot;
pub mod tenants;
mod watch;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use self::tenants::Tenants;
use super::{
    error::{ControllerError, Result},
    guard::LeakGuard,
};
use crate::{
    kube::error::ApiError,
    model::{
        id::{RecordKey, VolumeId},
        node::{Topology, node_topology},
        record::{Record, Spec, Status},
    },
    store::Store,
};

pub struct Provisioner {
    pub store: Arc<dyn Store>,
    /// `standalone` has no claims to guard.
    guard: Option<LeakGuard>,
    /// Whether anything will start the servers of shares.
    has_shares: bool,
    /// Moves on whenever NFS work fails, so that a node which cannot reach a server does not get it every time.
    pub nfs_turn: AtomicUsize,
    started: Instant,
}

impl Provisioner {
    pub fn new(store: Arc<dyn Store>, guard: Option<LeakGuard>, has_shares: bool) -> Arc<Self> {
        Arc::new(Self { store, guard, has_shares, nfs_turn: AtomicUsize::new(0), started: Instant::now() })
    }

    fn tenants(&self) -> Option<Tenants> {
        self.guard.as_ref().map(LeakGuard::tenants)
    }

    /// A volume's id never finds a snapshot, nor the other way round, and any other text finds nothing.
    async fn find(&self, id: &str, snapshot: bool) -> Result<Option<Record>> {
        match VolumeId::parse(id).filter(|id| id.key().kind.is_snapshot() == snapshot) {
            Some(id) => self.store.find(&id).await.map_err(ControllerError::from),
            None => Ok(None),
        }
    }

    async fn create_or_join(&self, spec: Spec) -> Result<Record> {
        let key = spec.volume_id.key().clone();
        match self.store.insert(spec, Status::default()).await {
            Err(conflict @ ApiError::Conflict(_)) => self.store.get(&key).await?.ok_or(conflict.into()),
            outcome => outcome.map_err(ControllerError::from),
        }
    }

    /// Whether the same CSI name is in use on the other kind of back end.
    fn has_namesake(&self, key: &RecordKey) -> bool {
        self.store.cache().get(&RecordKey { kind: key.kind.on_other_back_end(), ..key.clone() }).is_some()
    }

    fn topology_of(&self, node: &str) -> Topology {
        self.store.nodes().report(node).map_or_else(|| node_topology(node), |report| report.topology.clone())
    }

    /// `name` may be the pool's alias, which only its node's report resolves.
    fn is_in_pool(&self, record: &Record, name: &str) -> bool {
        let report = self.store.nodes().report(&record.spec.node);
        let pool = report.as_ref().and_then(|report| report.pool(Some(name)));
        record.pool() == Some(pool.map_or(name, |pool| &pool.name))
    }

    pub fn nfs_agent(&self) -> Result<String> {
        placement::nfs_agent(&self.store.nodes().all(), self.nfs_turn.load(Ordering::Relaxed))
    }
}
