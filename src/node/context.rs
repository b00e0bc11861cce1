//! What all parts of a node share: who the node is, its records, its storage, and the locks on its volumes.

use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;

use super::{
    damage_log::DamageLog, error::Result, marks::Marks, membership::MembershipFile, pools::Pools,
    replicas::records::ReplicaRecords,
};
use crate::{
    backup::target::Targets,
    model::{id::VolumeId, label::Label, record::Record},
    storage::nfs::{exports::Exports, history::History},
    store::Store,
    work::{clock, locks::Locks, stop::Stop, tasks::Tasks},
};

pub struct NodeContext {
    pub name: String,
    pub installation: String,
    pub membership: MembershipFile,
    pub store: Arc<dyn Store>,
    pub tasks: Tasks,
    pub pools: Arc<Pools>,
    pub exports: Exports,
    pub history: History,
    pub targets: Arc<Targets>,
    pub marks: Marks,
    pub damage: DamageLog,
    /// Absent on a node that serves no replicas.
    pub replicas: Option<Arc<ReplicaRecords>>,
    /// One lock for each volume, held by whatever changes its storage or mounts until that change has really ended.
    pub locks: Locks,
}

impl NodeContext {
    /// The label for the new storage of `record`.
    pub fn label(&self, record: &Record, nonce: &str) -> Label {
        Label { cluster: self.membership.cluster(), ..Label::new(&self.installation, record, nonce, clock::now()) }
    }

    /// Fails if this node has seen a later record of a replicated volume, as after a restore of etcd.
    pub fn check_not_outdated(&self, record: &Record) -> Result<()> {
        self.replicas.as_ref().map_or(Ok(()), |replicas| replicas.check(record))
    }

    /// Drops this node's notes on a volume whose storage it has removed.
    pub async fn forget_replicas(&self, id: &VolumeId) -> Result<()> {
        if let Some(replicas) = &self.replicas { replicas.forget(id).await } else { Ok(()) }
    }

    /// Runs `work` under the volume's lock. A task holds the lock, so a cancelled call cannot let a second call in
    /// beside a mount that is still in progress.
    pub async fn exclusively<T: Send + 'static>(
        &self,
        volume: String,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let work = Box::pin(work);
        let lock = self.locks.acquire(&volume).await?;
        self.tasks
            .finish(async move {
                let _lock = lock;
                work.await
            })
            .await
    }

    /// Locks a directory's label while it is rewritten or removed. Unlike the volume's lock, no mount waits for this
    /// one.
    pub async fn lock_label(&self, id: &VolumeId) -> Result<OwnedMutexGuard<()>> {
        Ok(self.locks.acquire(&format!("{id} (its label)")).await?)
    }

    pub fn stop_at_shutdown(&self) -> Stop {
        let tasks = self.tasks.clone();
        Stop::when(move || tasks.is_stopping())
    }

    /// A stop for long work on a volume: due at shutdown, or when the volume is no longer wanted on this node.
    pub fn stop_for(&self, id: &VolumeId) -> Stop {
        let (store, key) = (self.store.clone(), id.key().clone());
        self.stop_at_shutdown().or_when(move || store.cache().get(&key).is_none_or(|record| record.is_doomed()))
    }
}
