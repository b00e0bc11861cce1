//! The controller's view of the nodes that have an agent.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use crate::{model::node::NodeReport, work::locked};

#[derive(Clone, Debug)]
pub struct NodeView {
    pub name: String,
    /// Kubernetes has not marked the node as unready.
    pub up: bool,
    pub report: Arc<NodeReport>,
}

#[derive(Default)]
pub struct Nodes {
    reports: Mutex<BTreeMap<String, Arc<NodeReport>>>,
    down: Mutex<BTreeSet<String>>,
}

impl Nodes {
    /// In order of name.
    pub fn all(&self) -> Vec<NodeView> {
        let (reports, down) = (locked(&self.reports), locked(&self.down));
        let view = |(name, report): (&String, &Arc<NodeReport>)| NodeView {
            name: name.clone(),
            up: !down.contains(name),
            report: report.clone(),
        };
        reports.iter().map(view).collect()
    }

    /// It has an agent, and Kubernetes has not marked it as unready.
    pub fn is_up(&self, node: &str) -> bool {
        locked(&self.reports).contains_key(node) && !locked(&self.down).contains(node)
    }

    pub(super) fn set_report(&self, node: &str, report: Option<NodeReport>) {
        match report {
            Some(report) => locked(&self.reports).insert(node.into(), Arc::new(report)),
            None => locked(&self.reports).remove(node),
        };
    }

    pub(super) fn set_down(&self, node: &str, down: bool) {
        if down {
            locked(&self.down).insert(node.into());
        } else {
            locked(&self.down).remove(node);
        }
    }
}
