//! Tells the controller what this node's pools can give, and what the agent has found.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::timeout;

use crate::{
    host::interfaces,
    model::{error::Result, node::NodeReport},
    node::Node,
    work::blocking,
};

const CHECK_INTERVAL: Duration = Duration::from_mins(1);
const RETRY_INTERVAL: Duration = Duration::from_secs(3);
/// How long a pool that does not answer can keep the others from being offered.
const FIRST_SURVEY_PATIENCE: Duration = Duration::from_secs(20);

impl Node {
    pub(super) fn start_reporting(self: &Arc<Self>) {
        let mut first_surveys = Vec::new();
        for pool in self.pools.all() {
            let pool = pool.clone();
            let (surveyed, first_survey) = tokio::sync::oneshot::channel();
            first_surveys.push(first_survey);
            // Failures are logged and reported by the survey itself.
            self.tasks.background(async move {
                let _ = surveyed.send(pool.keep_up().await);
                loop {
                    pool.until_due().await;
                    let _ = pool.keep_up().await;
                }
            });
        }
        let node = self.clone();
        self.tasks.background(async move {
            let _ = timeout(FIRST_SURVEY_PATIENCE, join_all(first_surveys)).await;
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

    pub async fn publish_report(&self) -> Result<()> {
        let topology = self.topology().await?.clone();
        let addresses = blocking(interfaces::addresses).await?;
        let report = NodeReport {
            addresses,
            format_version: NodeReport::FORMAT_VERSION,
            topology,
            pools: self.pools.reports().borrow().clone(),
            ailments: self.ailments.borrow().clone(),
            published: self.ledger.published().borrow().clone(),
            peer: self.peer.get().cloned(),
            sweep: self.findings.borrow().clone(),
        };
        self.store.publish(&self.name, &report).await
    }
}
