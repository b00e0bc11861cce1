//! Chooses a node from the agents' latest reports. The choice itself is the pure code in `placement`.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use super::placement::{
    Requirement, {self},
};
use crate::{
    controller::error::{ControllerError, Result},
    model::{
        error::ModelError,
        node::{Topology, node_topology, short_name},
        record::{Record, placement::Storage},
        size_range::SizeRange,
    },
    store::{Store, nodes::Nodes},
};

/// Whose turn it is to do NFS work. Clones share the turn.
#[derive(Clone, Default)]
pub struct NfsRota(Arc<AtomicUsize>);

impl NfsRota {
    pub fn agent(&self, nodes: &Nodes) -> Result<String, ModelError> {
        placement::nfs_agent(&nodes.all(), self.0.load(Ordering::Relaxed))
    }

    /// Passes the turn on. Call this when NFS work fails, so that a node which cannot reach a server does not get that
    /// work every time.
    pub fn advance(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

pub(super) fn topology_of(nodes: &Nodes, node: &str) -> Topology {
    nodes.report(node).map_or_else(|| node_topology(node), |report| report.topology.clone())
}

/// Whether the record is in the pool `name`. The name may be an alias, which only the node's report resolves.
pub(super) fn is_in_pool(nodes: &Nodes, record: &Record, name: &str) -> bool {
    let report = nodes.report(&record.placement.node);
    let pool = report.as_ref().and_then(|report| report.pool(Some(name)));
    record.pool() == Some(pool.map_or(name, |pool| &pool.name))
}

/// Returns an eligible node that has the pool, and can fetch from the source's node.
pub fn node_for_copy(
    nodes: &Nodes,
    source: &Record,
    pool: Option<&str>,
    size: SizeRange,
    requirement: &Requirement,
    is_eligible: impl Fn(&str) -> bool,
) -> Result<String> {
    let mut nodes = nodes.all();
    let home = &source.placement.node;
    let size = size.required.plus(source.identity.settings.header_size());
    // Placing among all nodes first gives the best error if the pool is unknown.
    placement::local_node(&nodes, pool, size, requirement)?;
    let serves = nodes.iter().any(|node| node.name == *home && node.report.peer.is_some());
    nodes.retain(|node| is_eligible(&node.name));
    placement::local_node(&nodes, pool, size, requirement).map_err(|_| {
        ControllerError::NoNode(format!(
            "it must be on another node than {home}, or on the one that its relationship names"
        ))
    })?;
    nodes.retain(|node| node.name == *home || serves && node.report.peer.is_some());
    placement::local_node(&nodes, pool, size, requirement).map_err(|_| {
        ControllerError::NoNode(format!(
            "its source is on node {home}, and a copy between nodes needs --peer-ip on both"
        ))
    })
}

/// Returns the node that has the LV to import, or `None` for a directory, which any agent can reach.
pub fn node_for_import(
    store: &dyn Store,
    storage: &Storage,
    named: Option<&str>,
    requirement: &Requirement,
) -> Result<Option<String>> {
    if let Storage::Nfs(_) = storage {
        return Ok(None);
    }
    let wanted = named.map(short_name).or(requirement.only_node().map(String::from));
    let wanted = wanted.ok_or(ModelError::Missing("the node that has the LV, in importBackendUUID or --node,"))?;
    let node = store.nodes().all().into_iter().map(|node| node.name).find(|node| short_name(node) == wanted);
    let node = node.ok_or_else(|| ControllerError::NoNode(format!("no agent has reported from node {wanted}")))?;
    if !requirement.allows(&topology_of(store.nodes(), &node)) {
        return Err(ControllerError::NoNode(format!("its LV is on node {node}; give the pod affinity to that node")));
    }
    Ok(Some(node))
}
