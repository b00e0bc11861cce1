//! The controller's use cases. They write records and wait for agents; they never touch storage.

mod create;
mod delete;
mod placement;
mod query;
mod steward;

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

pub use create::CreateVolume;
pub use placement::Requirement;
use tokio::{sync::mpsc, time::Instant};

use crate::{
    cluster::LeakGuard,
    model::{
        error::{Error, Result},
        id::RecordKey,
        record::Record,
    },
    store::{Change, Store},
};

/// After this a call answers "still working", and the caller's retry joins the work again.
const PATIENCE: Duration = Duration::from_secs(50);

pub struct Provisioner {
    store: Arc<dyn Store>,
    /// `standalone` has no claims to guard.
    guard: Option<LeakGuard>,
    /// Moves on whenever NFS work fails, so that a node which cannot reach a server does not get it every time.
    nfs_turn: AtomicUsize,
}

impl Provisioner {
    pub fn new(store: Arc<dyn Store>, guard: Option<LeakGuard>) -> Arc<Self> {
        Arc::new(Self { store, guard, nfs_turn: AtomicUsize::new(0) })
    }

    fn watch(&self, key: &RecordKey) -> Watch {
        Watch { changes: self.store.cache().follow(key), deadline: Instant::now() + PATIENCE }
    }
}

/// Wakes a call when its record changes.
struct Watch {
    changes: mpsc::UnboundedReceiver<Change>,
    deadline: Instant,
}

impl Watch {
    /// The next change to this very volume. It may be older than `record`.
    async fn next(&mut self, record: &Record) -> Result<Change> {
        while let Ok(Some(change)) = tokio::time::timeout_at(self.deadline, self.changes.recv()).await {
            if [&change.before, &change.after].into_iter().flatten().any(|seen| seen.id() == record.id()) {
                return Ok(change);
            }
        }
        Err(waiting_for_agent(record))
    }
}

fn waiting_for_agent(record: &Record) -> Error {
    let detail = record.status.obstacle.clone().unwrap_or_else(|| format!("the volume is {:?}", record.status.phase));
    Error::Waiting(format!("the agent on node {}: {detail}", record.spec.node))
}
