//! Tells the controller what this node's pools can give, and what the agent has found.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::future::{join_all, select};
use tokio::{sync::oneshot, time::timeout};

use crate::{
    host::interfaces,
    model::{
        config::{Backing, PoolConfig},
        node::NodeReport,
    },
    node::{
        Node,
        error::{NodeError, Result},
        pool::NamedPool,
    },
    storage::file::end_unsafe_direct_io,
    work::tasks::{blocking, locked},
};

const CHECK_INTERVAL: Duration = Duration::from_mins(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(3);
/// How long a pool that does not answer can keep the others from being offered.
const FIRST_STATUS_TIMEOUT: Duration = Duration::from_secs(20);

impl Node {
    pub(super) fn start_reporting(self: &Arc<Self>) {
        let first_checks: Vec<_> = self.pools.all().into_iter().map(|pool| self.look_after(pool)).collect();
        let node = self.clone();
        self.tasks.background(async move {
            let _ = timeout(FIRST_STATUS_TIMEOUT, join_all(first_checks)).await;
            let (mut reports, mut ailments) = (node.pools.reports(), node.ailments.subscribe());
            let (mut findings, mut published) = (node.findings.subscribe(), node.ledger.published());
            let mut errands = node.store.errands();
            loop {
                reports.mark_unchanged();
                ailments.mark_unchanged();
                let changed = async {
                    tokio::select! {
                        _ = reports.changed() => {}
                        _ = ailments.changed() => {}
                        _ = findings.changed() => {}
                        _ = published.changed() => {}
                        _ = errands.changed() => {}
                    }
                };
                let outcome = node.publish_report().await.inspect_err(|error| tracing::warn!("{error}"));
                // With no change this only reads, and puts back a report that someone has deleted.
                let _ = timeout(if outcome.is_ok() { CHECK_INTERVAL } else { RETRY_INTERVAL }, changed).await;
            }
        });
    }

    /// Takes up a config that has changed.
    pub async fn configure(self: &Arc<Self>, configs: Vec<PoolConfig>) -> Result<()> {
        let node = self.clone();
        for pool in blocking::<_, NodeError>(move || Ok(node.pools.configure(&configs))).await? {
            self.restore_reserves(&pool);
            drop(self.look_after(pool));
        }
        Ok(())
    }

    /// Status checks, grows and trims it for as long as it is in the config. The answer resolves after the first status check.
    fn look_after(self: &Arc<Self>, pool: Arc<NamedPool>) -> oneshot::Receiver<Result<()>> {
        let ((checked, first_check), node) = (oneshot::channel(), self.clone());
        self.tasks.background(async move {
            // Failures are logged and reported by the status check itself.
            let status = async {
                let mut config = pool.config();
                let _ = checked.send(pool.keep_up().await);
                while pool
                    .dropped
                    .run_until_cancelled(select(pin!(pool.until_due()), pin!(config.changed())))
                    .await
                    .is_some()
                {
                    let _ = pool.keep_up().await;
                }
            };
            let upkeep = async { tokio::join!(pool.watch_fullness(), node.keep_trimmed(&pool), protect_images(&pool)) };
            tokio::join!(status, pool.dropped.run_until_cancelled(upkeep));
        });
        first_check
    }

    pub async fn publish_report(&self) -> Result<()> {
        self.sweep_if_report_was_lost().await?;
        let topology = self.topology().await?.clone();
        let addresses = blocking(interfaces::addresses).await?;
        let report = NodeReport {
            addresses,
            format_version: NodeReport::FORMAT_VERSION,
            topology,
            pools: self.pools.reports().borrow().clone(),
            ailments: self.ailments.borrow().clone(),
            used: locked(&self.used).clone(),
            published: self.ledger.published().borrow().clone(),
            peer: self.peer.get().cloned(),
            sweep: self.findings.borrow().clone(),
        };
        Ok(self.store.publish(&self.name, &report).await?)
    }
}

/// Images stay attached across an upgrade, with the settings that an earlier release gave them.
async fn protect_images(pool: &NamedPool) {
    let backing = pool.config().borrow().backing.clone();
    if let Backing::File { path, .. } = backing
        && let Err(error) = end_unsafe_direct_io(path).await
    {
        tracing::warn!(pool = pool.name, "some of its images still have direct I/O: {error}");
    }
}
