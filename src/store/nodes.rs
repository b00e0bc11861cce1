//! The controller's view of the nodes that have an agent.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use crate::{
    model::node::{NodeReport, NodeView},
    work::tasks::locked,
};

#[derive(Default)]
pub struct Nodes {
    reports: Mutex<BTreeMap<String, Arc<NodeReport>>>,
    down: Mutex<BTreeSet<String>>,
    ready: Mutex<BTreeSet<String>>,
    cordoned: Mutex<BTreeSet<String>>,
    readdressed: tokio::sync::Notify,
}

impl Nodes {
    /// Returns the nodes that have a report, in order of name.
    pub fn all(&self) -> Vec<NodeView> {
        let (reports, down, cordoned) = (locked(&self.reports), locked(&self.down), locked(&self.cordoned));
        let view = |(name, report): (&String, &Arc<NodeReport>)| NodeView {
            name: name.clone(),
            up: !down.contains(name),
            is_cordoned: cordoned.contains(name),
            report: report.clone(),
        };
        reports.iter().map(view).collect()
    }

    pub fn report(&self, node: &str) -> Option<Arc<NodeReport>> {
        locked(&self.reports).get(node).cloned()
    }

    /// Whether the node has an agent, and Kubernetes has not marked the node as unready.
    pub fn is_up(&self, node: &str) -> bool {
        locked(&self.reports).contains_key(node) && !locked(&self.down).contains(node)
    }

    /// Whether the Node is not ready, or is gone. A node that only lacks its agent is not lost.
    pub fn is_lost(&self, node: &str) -> bool {
        !locked(&self.ready).contains(node)
    }

    /// The nodes that are ready and have no report: their agent is starting, or they have none.
    pub fn unreported(&self) -> BTreeSet<String> {
        let reports = locked(&self.reports);
        locked(&self.ready).iter().filter(|node| !reports.contains_key(*node)).cloned().collect()
    }

    /// Resolves once any node's addresses have changed since the last call resolved. Supports only one waiter.
    pub async fn readdressed(&self) {
        self.readdressed.notified().await;
    }

    pub fn set_report(&self, node: &str, report: Option<NodeReport>) {
        let addresses = report.as_ref().map(|report| report.addresses.clone());
        let before = match report {
            Some(report) => locked(&self.reports).insert(node.into(), Arc::new(report)),
            None => locked(&self.reports).remove(node),
        };
        if before.as_ref().map(|before| &before.addresses) != addresses.as_ref() {
            self.readdressed.notify_one();
        }
    }

    pub fn set_cordoned(&self, node: &str, is_cordoned: bool) {
        if is_cordoned {
            locked(&self.cordoned).insert(node.into());
        } else {
            locked(&self.cordoned).remove(node);
        }
    }

    pub fn set_down(&self, node: &str, down: bool) {
        if down {
            locked(&self.down).insert(node.into());
            locked(&self.ready).remove(node);
        } else {
            locked(&self.down).remove(node);
            locked(&self.ready).insert(node.into());
        }
    }
}
