//! Publishes the node's report: what its pools can give, and what the agent has found. Runs on every node.
//!
//! The report is written when something in it changes, and read back once a minute in case someone has deleted it.

use std::{sync::Arc, time::Duration};

use tokio::{sync::OnceCell, time::timeout};

use super::{
    context::NodeContext,
    error::Result,
    mounter::{health::MountHealth, ledger::Ledger},
    replicas::host::ReplicaHost,
    sweeper::index::OrphanIndex,
};
use crate::{
    host::interfaces,
    model::node::{NodeReport, Peer, Topology},
    work::tasks::blocking,
};

const CHECK_INTERVAL: Duration = Duration::from_mins(1);

const RETRY_INTERVAL: Duration = Duration::from_secs(3);

/// How long a pool that does not answer can keep the others from being offered.
const FIRST_STATUS_TIMEOUT: Duration = Duration::from_secs(20);

/// How long a pool or an export that hangs can hold up the first report after a loss.
const SWEEP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Reporter {
    pub(super) cx: Arc<NodeContext>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) health: Arc<MountHealth>,
    pub(super) orphans: Arc<OrphanIndex>,
    /// Where the node serves other nodes, if it does.
    pub(super) peer: Option<Peer>,
    pub(super) replicas: Option<Arc<ReplicaHost>>,
    pub(super) topology: OnceCell<Topology>,
}

impl Reporter {
    /// Keeps the report published. The first report waits for `pools_checked`, up to `FIRST_STATUS_TIMEOUT`.
    pub(super) fn start(self: Arc<Self>, pools_checked: impl Future<Output = ()> + Send + 'static) {
        self.cx.tasks.clone().background(async move {
            let _ = timeout(FIRST_STATUS_TIMEOUT, pools_checked).await;
            let (mut pools, mut conditions) = (self.cx.pools.reports(), self.health.conditions());
            let (mut sweep, mut published) = (self.orphans.report.subscribe(), self.ledger.published());
            let (mut requests, mut damage) = (self.cx.store.requests(), self.cx.damage.changes());
            let mut activity = self.health.activity();
            loop {
                pools.mark_unchanged();
                conditions.mark_unchanged();
                let changed = async {
                    tokio::select! {
                        _ = pools.changed() => {}
                        _ = conditions.changed() => {}
                        _ = activity.changed() => {}
                        _ = sweep.changed() => {}
                        _ = published.changed() => {}
                        _ = requests.changed() => {}
                        _ = damage.changed() => {}
                    }
                };
                let outcome = self.publish().await.inspect_err(|error| tracing::warn!("{error}"));
                let _ = timeout(if outcome.is_ok() { CHECK_INTERVAL } else { RETRY_INTERVAL }, changed).await;
            }
        });
    }

    pub async fn publish(&self) -> Result<()> {
        // A report makes the controller offer the node, so the first one after a loss must already list the orphans.
        if self.cx.store.take_report_loss(&self.cx.name).await? {
            drop(timeout(SWEEP_TIMEOUT, self.orphans.sweep_again()).await);
        }
        let topology = self.topology().await?.clone();
        let addresses = blocking(interfaces::addresses).await?;
        let serves_legs = self.serves_legs().await;
        let mut pools = self.cx.pools.reports().borrow().clone();
        for pool in &mut pools {
            pool.takes_legs &= serves_legs;
        }
        let report = NodeReport {
            addresses,
            format_version: NodeReport::FORMAT_VERSION,
            topology,
            pools,
            conditions: self.health.conditions().borrow().clone(),
            activity: self.health.activity().borrow().clone(),
            published: self.ledger.published().borrow().clone(),
            peer: self.peer.clone(),
            sweep: self.orphans.report.borrow().clone(),
            damage: self.cx.damage.all(),
        };
        self.cx.store.publish(&self.cx.name, &report).await?;
        Ok(())
    }

    async fn serves_legs(&self) -> bool {
        let Some(host) = &self.replicas else { return false };
        host.ensure_ready().await.inspect_err(|error| tracing::warn!("this node takes no legs: {error}")).is_ok()
    }

    pub async fn topology(&self) -> Result<&Topology> {
        Ok(self.topology.get_or_try_init(|| self.cx.store.topology_of(&self.cx.name)).await?)
    }
}
