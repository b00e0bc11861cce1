//! Chooses a node, as a pure function of what the nodes report.

use crate::{
    controller::error::{ControllerError, Result},
    model::{
        error::ModelError,
        node::{NODE_KEY, NodeView, Topology, is_allowed, within},
        size::Bytes,
    },
};

/// Where the caller needs, and would like, the volume to be reachable.
#[derive(Clone, Debug, Default)]
pub struct Requirement {
    pub requisite: Vec<Topology>,
    pub preferred: Vec<Topology>,
}

impl Requirement {
    pub fn allows(&self, node: &Topology) -> bool {
        is_allowed(node, &self.requisite)
    }

    /// The node, if the scheduler has already chosen one.
    pub fn only_node(&self) -> Option<&str> {
        match self.requisite.as_slice() {
            [segment] => segment.get(NODE_KEY).map(String::as_str),
            _ => None,
        }
    }
}

/// Returns the first preferred node that seems to have room, or else the node with the most. Reports lag, so only the
/// agent refuses a volume for lack of room.
pub(super) fn local_node(
    nodes: &[NodeView],
    pool: Option<&str>,
    size: Bytes,
    requirement: &Requirement,
) -> Result<String> {
    let room = |node: &NodeView| node.report.pool(pool).map(|pool| pool.space.available);
    let candidates = || nodes.iter().filter(|node| room(node).is_some() && requirement.allows(&node.report.topology));
    let preferred = requirement.preferred.iter().find_map(|segment| {
        let fitting =
            candidates().filter(|node| node.up && room(node) >= Some(size) && within(&node.report.topology, segment));
        fitting.max_by_key(|node| room(node))
    });
    let chosen = preferred.or_else(|| candidates().max_by_key(|node| (node.up, room(node))));
    chosen.map(|node| node.name.clone()).ok_or_else(|| explain(nodes, pool, requirement))
}

fn explain(nodes: &[NodeView], pool: Option<&str>, requirement: &Requirement) -> ControllerError {
    let wanted = pool.map_or_else(|| "a default pool".into(), |name| format!("a pool {name:?}"));
    if !nodes.iter().any(|node| requirement.allows(&node.report.topology)) {
        let place = requirement.only_node().map_or_else(|| "any allowed node".into(), |node| format!("node {node}"));
        return ControllerError::NoNode(format!("no agent has reported from {place}; check the cistern node pods"));
    }
    if nodes.iter().any(|node| node.report.pool(pool).is_some()) {
        return ControllerError::NoNode(format!("none of the allowed nodes has {wanted}"));
    }
    let mut known: Vec<&str> =
        nodes.iter().flat_map(|node| &node.report.pools).map(|pool| pool.name.as_str()).collect();
    known.sort_unstable();
    known.dedup();
    ModelError::invalid("pool", format!("no node has {wanted}; name one of {known:?}, or add it to the nodes' config"))
        .into()
}

/// Returns the node whose turn it is. NFS work goes to one agent at a time, so that only that agent keeps exports
/// mounted.
pub(super) fn nfs_agent(nodes: &[NodeView], turn: usize) -> Result<String, ModelError> {
    let any_up = nodes.iter().any(|node| node.up);
    let able: Vec<&NodeView> = nodes.iter().filter(|node| node.up || !any_up).collect();
    let chosen = turn.checked_rem(able.len()).and_then(|index| able.get(index));
    chosen
        .map(|node| node.name.clone())
        .ok_or_else(|| ModelError::Waiting("a node's agent to start; check the cistern node pods".into()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{
        failure::{Failure, Reason},
        node::{NodeReport, PoolReport, Space, node_topology},
    };

    fn nodes() -> Vec<NodeView> {
        let node = |name: &str, up, pool: &str, available| {
            let space = Space::new(Bytes(available), Bytes(1));
            let pools = vec![PoolReport { name: pool.into(), default: true, space, ..PoolReport::default() }];
            let report = NodeReport { topology: node_topology(name), pools, ..NodeReport::default() };
            NodeView { name: name.into(), up, is_cordoned: false, report: Arc::new(report) }
        };
        vec![
            node("a", true, "fast", 10),
            node("b", true, "fast", 50),
            node("c", false, "fast", 90),
            node("d", true, "bulk", 20),
        ]
    }

    fn place(pool: Option<&str>, size: u64, requisite: &[&str], preferred: &[&str]) -> Result<String, Reason> {
        let segments = |names: &[&str]| names.iter().copied().map(node_topology).collect();
        let requirement = Requirement { requisite: segments(requisite), preferred: segments(preferred) };
        local_node(&nodes(), pool, Bytes(size), &requirement).map_err(|error| error.reason())
    }

    #[test]
    fn preference_comes_first_and_then_room() {
        assert_eq!(place(None, 5, &[], &[]), Ok("b".into()));
        assert_eq!(place(None, 5, &[], &["c", "a", "b"]), Ok("a".into()));
        assert_eq!(place(None, 15, &["a", "d"], &["a"]), Ok("d".into()));
        assert_eq!(place(Some("bulk"), 5, &[], &["a"]), Ok("d".into()));
    }

    #[test]
    fn a_required_node_is_never_swapped_for_another() {
        assert_eq!(place(None, 999, &["a"], &["a"]), Ok("a".into()));
        assert_eq!(place(Some("bulk"), 5, &["a"], &[]), Err(Reason::Exhausted));
        assert_eq!(place(None, 5, &["unknown"], &[]), Err(Reason::Exhausted));
    }

    #[test]
    fn a_pool_that_no_node_has_is_the_classs_mistake() {
        assert_eq!(place(Some("fsat"), 5, &["a"], &[]), Err(Reason::Invalid));
    }

    #[test]
    fn nfs_work_goes_round_the_nodes_that_are_up() {
        assert_eq!([0, 1, 2, 3].map(|turn| nfs_agent(&nodes(), turn).unwrap()), ["a", "b", "d", "a"]);
        assert!(nfs_agent(&[], 0).is_err());
    }
}
