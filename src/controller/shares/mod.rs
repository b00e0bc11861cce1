//! Shares: volumes that Cistern serves over NFS itself, for ReadWriteMany claims and for shared volumes.
//!
//! Runs in the controller, and only the replica that holds the lease acts. Three reconcilers (`access`, `claimed` and
//! `declared`) share one work queue, so a share is never worked on twice at once. Watches say which share to look at;
//! the objects that a reconciler changes, it reads live.

mod access;
mod binding;
mod claimed;
mod cluster;
pub mod config;
mod declared;
mod job;
mod server;
mod watch;
mod workload;

use std::{collections::HashSet, sync::Arc, time::Duration};

use kube::Client;

use self::{
    access::Access, claimed::ClaimedShares, cluster::Cluster, config::ShareConfig, declared::SharedVolumes, job::Job,
    watch::LabelledObjects,
};
use super::{error::Result, provision::Provisioner};
use crate::{
    kube::lease::Leadership,
    metrics::Metrics,
    model::share_key::ShareKey,
    store::{Store, reconcile::reconcile_queue},
    work::{queue::Requeue, tasks::Tasks},
};

const CONCURRENCY: usize = 16;
/// How often every share is reconciled, and so how soon a changed Secret is read again if no sync ends before.
const RESYNC_INTERVAL: Duration = Duration::from_mins(5);

/// Connects the reconcilers to their queue, and the queue to what wakes it.
pub struct Shares {
    cluster: Cluster,
    store: Arc<dyn Store>,
    access: Access,
    claimed: ClaimedShares,
    declared: SharedVolumes,
}

impl Shares {
    pub fn new(
        client: Client,
        namespace: String,
        config: ShareConfig,
        store: Arc<dyn Store>,
        provisioner: Arc<Provisioner>,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let (cluster, config) = (Cluster { client, namespace }, Arc::new(config));
        Arc::new(Self {
            access: Access { cluster: cluster.clone(), networks: config.client_networks.clone(), store: store.clone() },
            claimed: ClaimedShares { cluster: cluster.clone(), config: config.clone(), store: store.clone() },
            declared: SharedVolumes::new(&cluster, &config, store.clone(), provisioner, metrics),
            cluster,
            store,
        })
    }

    pub fn start(self: Arc<Self>, tasks: &Tasks, mut leadership: Leadership) {
        let (shares, lease) = (self.clone(), leadership.clone());
        let queue = reconcile_queue(tasks, CONCURRENCY, move |job| shares.clone().reconcile(job, lease.clone()));
        let labelled = LabelledObjects::follow(tasks, &self.cluster, &self.declared.index, &queue);
        watch::follow_records(tasks, &*self.store, queue.clone());
        watch::follow_export_policies(tasks, &self.cluster.client, queue.clone());
        self.declared.follow(tasks, &queue, leadership.clone());
        tasks.background(async move {
            loop {
                tokio::select! {
                    () = leadership.changed() => {}
                    () = tokio::time::sleep(RESYNC_INTERVAL) => {}
                    () = self.store.nodes().readdressed() => {
                        queue.push(Job::Access);
                        continue;
                    }
                }
                queue.push(Job::Access);
                let records = self.store.cache().select(|record| record.id().is_share());
                let claimed = records.iter().map(|record| ShareKey::Claimed(record.id().clone()));
                let keys: HashSet<_> = claimed.chain(self.declared.index.keys()).chain(labelled.keys()).collect();
                for key in keys {
                    queue.push(Job::Share(key));
                }
            }
        });
    }

    async fn reconcile(self: Arc<Self>, job: Job, leadership: Leadership) -> Result<Requeue> {
        match &job {
            // The replica that gains the lease queues everything.
            _ if !leadership.is_held() => Ok(Requeue::No),
            Job::Access => Ok(self.access.reconcile().await?.into()),
            Job::Share(key @ ShareKey::Claimed(id)) => {
                Box::pin(self.claimed.reconcile(key, id)).await.map(Requeue::from)
            }
            Job::Share(key @ ShareKey::Declared(_)) => Box::pin(self.declared.reconcile(key)).await,
        }
    }
}
