//! Tells the controller what this node's pools can give.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::{
    model::{error::Result, node::NodeReport},
    node::Node,
};

/// How soon a change made behind Cistern's back, such as a new disk, is noticed.
const SURVEY_INTERVAL: Duration = Duration::from_mins(1);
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
                let _ = surveyed.send(pool.refresh().await);
                loop {
                    sleep(SURVEY_INTERVAL).await;
                    let _ = pool.refresh().await;
                }
            });
        }
        let node = self.clone();
        self.tasks.background(async move {
            let _ = timeout(FIRST_SURVEY_PATIENCE, join_all(first_surveys)).await;
            let mut reports = node.pools.reports();
            loop {
                reports.mark_unchanged();
                let outcome = node.publish_report().await.inspect_err(|error| tracing::warn!("{error}"));
                // With no change this only reads, and puts back a report that someone has deleted.
                let _ =
                    timeout(if outcome.is_ok() { SURVEY_INTERVAL } else { RETRY_INTERVAL }, reports.changed()).await;
            }
        });
    }

    pub async fn publish_report(&self) -> Result<()> {
        let topology = self.topology().await?.clone();
        let pools = self.pools.reports().borrow().clone();
        self.store
            .publish(&self.name, &NodeReport { format_version: NodeReport::FORMAT_VERSION, topology, pools })
            .await
    }
}
