//! Chooses the nodes of restored volumes, since no pod is there to have the scheduler choose.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::{
    core::v1::{Node, TopologySelectorTerm},
    storage::v1::StorageClass,
};
use kube::{Api, Client, ResourceExt};

use super::claim::Restore;
use crate::{
    admin::error::{AdminError, Result},
    kube::api::list_each,
    model::{node::NodeView, parameters::Parameters, size::Bytes},
    store::Store,
};

/// What one volume needs of its node.
struct Need<'a> {
    /// `None` for a volume on NFS.
    pool: Option<(Option<&'a str>, Bytes)>,
    topologies: &'a [TopologySelectorTerm],
}

/// The nodes, and what has been promised of their pools.
struct Room {
    nodes: Vec<NodeView>,
    /// The nodes that are cordoned, or have a taint that keeps most pods off.
    reserved: Vec<String>,
    taken: HashMap<(String, String), Bytes>,
}

/// Volumes that shared a node may belong to one pod, so they share one again. Those that did not are kept apart while
/// there are nodes enough. `classes` has the class of each restore.
pub async fn choose_nodes(
    client: &Client,
    store: &dyn Store,
    restores: &mut [Restore],
    classes: &[(StorageClass, Parameters)],
    wanted_node: Option<&str>,
) -> Result<()> {
    let mut room = Room { nodes: store.nodes().all(), reserved: Vec::new(), taken: HashMap::new() };
    let note = |node: Node| room.reserved.extend(is_reserved(&node).then(|| node.name_any()));
    list_each("nodes", &Api::all(client.clone()), None, note).await?;
    let mut by_origin: BTreeMap<String, Vec<(&mut Restore, Need<'_>)>> = BTreeMap::new();
    for (restore, (class, parameters)) in restores.iter_mut().zip(classes) {
        let pool = if parameters.is_nfs() { None } else { Some((parameters.pool()?, restore.backup.description.size)) };
        if pool.is_some() || class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer") {
            let need = Need { pool, topologies: class.allowed_topologies.as_deref().unwrap_or_default() };
            by_origin.entry(restore.backup.description.node.clone()).or_default().push((restore, need));
        }
    }
    for (origin, mut volumes) in by_origin {
        let earlier = volumes.iter().find_map(|(restore, _)| restore.node.clone());
        volumes.retain(|(restore, _)| restore.node.is_none());
        let (together, needs): (Vec<_>, Vec<_>) = volumes.into_iter().unzip();
        let Some(claim) = together.first().map(|first| &first.claim) else { continue };
        let chosen = room.take(&needs, &origin, wanted_node.or(earlier.as_deref())).map_err(|problem| {
            let others = if together.len() > 1 {
                " and the others of its node, which can also be restored one by one"
            } else {
                ""
            };
            AdminError::Refused(format!("no node can take claim {claim}{others}: {problem}"))
        })?;
        for restore in together {
            restore.node = Some(chosen.clone());
        }
    }
    Ok(())
}

fn is_reserved(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| {
        spec.unschedulable == Some(true) || spec.taints.iter().flatten().any(|taint| taint.effect != "PreferNoSchedule")
    })
}

impl Room {
    /// Of the nodes that can take all `needs`, prefers one that any pod can use, then `origin`, then one that has been
    /// given nothing yet, and then the emptiest.
    fn take(&mut self, needs: &[Need<'_>], origin: &str, named: Option<&str>) -> Result<String, String> {
        let (mut objections, mut fitting) = (Vec::new(), Vec::new());
        for node in self.nodes.iter().filter(|node| named.is_none_or(|named| node.name == named)) {
            match self.with(node, needs) {
                Ok(taken) => fitting.push((node, taken)),
                Err(objection) => objections.push(format!("node {} {objection}", node.name)),
            }
        }
        let rank = |node: &NodeView| {
            let is_unused = self.taken.keys().all(|(name, _)| *name != node.name);
            let available: Bytes = node.report.pools.iter().map(|pool| pool.space.available).sum();
            (!self.reserved.contains(&node.name), node.name == origin, is_unused, available)
        };
        let Some((node, taken)) = fitting.into_iter().max_by_key(|(node, _)| rank(node)) else {
            let absent = || {
                format!("no agent has reported from {}", named.map_or("any node".into(), |name| format!("node {name}")))
            };
            return Err(if objections.is_empty() { absent() } else { objections.join("; ") });
        };
        let name = node.name.clone();
        self.taken = taken;
        Ok(name)
    }

    /// Returns `taken` as it would be with all `needs` on `node`.
    fn with(&self, node: &NodeView, needs: &[Need<'_>]) -> Result<HashMap<(String, String), Bytes>, String> {
        if !node.up {
            return Err("is not ready".into());
        }
        let is_within = |term: &TopologySelectorTerm| {
            let mut wanted = term.match_label_expressions.iter().flatten();
            wanted.all(|label| node.report.topology.get(&label.key).is_none_or(|value| label.values.contains(value)))
        };
        let mut taken = self.taken.clone();
        for Need { pool, topologies } in needs {
            if !topologies.is_empty() && !topologies.iter().any(is_within) {
                return Err("is outside the class's allowedTopologies".into());
            }
            let Some((name, size)) = pool else { continue };
            let pool = node
                .report
                .pool(*name)
                .ok_or_else(|| format!("has no pool {}", name.unwrap_or("that is the default")))?;
            let needed = taken.entry((node.name.clone(), pool.name.clone())).or_default();
            *needed = needed.plus(size.round_up(pool.space.unit));
            if *needed > pool.space.available {
                return Err(format!(
                    "has {} available in pool {}, and {needed} is needed",
                    pool.space.available, pool.name
                ));
            }
        }
        Ok(taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::node::{NodeReport, PoolReport, Space, node_topology};

    fn room(nodes: &[(&str, u64)]) -> Room {
        let node = |(name, mib): &(&str, u64)| {
            let space = Space::new(Bytes::mib(*mib), Bytes::mib(4));
            let pools = vec![PoolReport { name: "fast".into(), default: true, space, ..PoolReport::default() }];
            let report = NodeReport { pools, topology: node_topology(name), ..NodeReport::default() };
            NodeView { name: (*name).into(), up: true, is_cordoned: false, report: report.into() }
        };
        Room { nodes: nodes.iter().map(node).collect(), reserved: Vec::new(), taken: HashMap::new() }
    }

    fn need(mib: u64) -> Need<'static> {
        Need { pool: Some((None, Bytes::mib(mib))), topologies: &[] }
    }

    #[test]
    fn volumes_of_different_nodes_stay_apart_and_room_is_counted_once() {
        let mut room = room(&[("big", 100), ("small", 40)]);
        assert_eq!(room.take(&[need(20), need(20)], "gone-1", None).unwrap(), "big");
        assert_eq!(room.take(&[need(20)], "gone-2", None).unwrap(), "small");
        assert_eq!(room.take(&[need(60)], "gone-3", None).unwrap(), "big");
        assert!(room.take(&[need(21)], "gone-4", None).unwrap_err().contains("node small has 40Mi available"));
    }

    #[test]
    fn a_tainted_node_is_the_last_choice_and_the_old_node_the_first() {
        let mut room = room(&[("control", 900), ("old", 10), ("other", 100)]);
        room.reserved.push("control".into());
        assert_eq!(room.take(&[need(8)], "old", None).unwrap(), "old");
        assert_eq!(room.take(&[need(8)], "control", None).unwrap(), "other");
        assert_eq!(room.take(&[need(500)], "old", None).unwrap(), "control");
    }

    #[test]
    fn a_class_can_rule_nodes_out() {
        let label = serde_json::json!({"key": "csi.cistern.dev/node", "values": ["small"]});
        let topologies = [serde_json::from_value(serde_json::json!({"matchLabelExpressions": [label]})).unwrap()];
        let (mut room, needs) = (room(&[("big", 100), ("small", 40)]), [Need { topologies: &topologies, ..need(8) }]);
        assert_eq!(room.take(&needs, "big", None).unwrap(), "small");
        assert!(room.take(&needs, "big", Some("big")).unwrap_err().contains("allowedTopologies"));
    }
}
