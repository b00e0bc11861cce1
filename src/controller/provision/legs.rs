//! Gives a volume replicas, and chooses the nodes of its legs. The functions are pure.

use std::cmp::Reverse;

use crate::{
    controller::error::{ControllerError, Result},
    model::{
        DRIVER_NAME,
        error::ModelError,
        node::{NodeView, Topology, is_allowed},
        record::{Record, placement::Storage, provenance::Provenance, status::Phase},
        replication::{REPLICAS, Replication, check_size, membership::Membership},
    },
};

/// Makes the record of a plain volume that of one with `wanted` legs. A new empty volume gets them all at once; any
/// other gets them by a resync, once it is whole.
pub fn replicate(nodes: &[NodeView], record: &mut Record, wanted: u8, allowed_topologies: Vec<Topology>) -> Result<()> {
    check_can_replicate(nodes, record)?;
    let mut replication =
        Replication { allowed_topologies, ..Replication::starting_on(&record.placement.node, wanted) };
    let mut chosen = vec![record.placement.node.clone()];
    let mut planned = record.clone();
    while chosen.len() < wanted.into() {
        let names: Vec<&str> = chosen.iter().map(String::as_str).collect();
        let so_far = Replication { members: Membership::of(names.iter().copied()), ..replication.clone() };
        planned.edit_volume(|volume| volume.replication = Some(so_far.into()));
        let node = node_for_leg(nodes, &planned, &names).ok_or_else(|| {
            let (pool, found) = (pool_of(record).unwrap_or("(default)"), names.len());
            let place = if replication.allowed_topologies.is_empty() { "" } else { " within its class's allowedTopologies" };
            ControllerError::NoNode(format!(
                "it needs {wanted} ready nodes{place} that serve replicas and have room in pool {pool}, and finds {found}"
            ))
        })?;
        chosen.push(node);
    }
    if record.status.phase == Phase::Pending && record.provenance() == Provenance::Empty {
        replication.members = Membership::of(chosen.iter().map(String::as_str));
    }
    record.edit_volume(|volume| volume.replication = Some(replication.into()));
    Ok(())
}

/// Fails unless some node serves replicas.
pub fn check_offered(nodes: &[NodeView]) -> Result<(), ModelError> {
    if nodes.iter().flat_map(|node| &node.report.pools).any(|pool| pool.takes_legs) {
        return Ok(());
    }
    Err(ModelError::invalid(
        REPLICAS,
        "no node serves them; set replicas.enabled in the chart, and run `cistern doctor` on the nodes with LVM pools",
    ))
}

fn check_can_replicate(nodes: &[NodeView], record: &Record) -> Result<(), ModelError> {
    check_offered(nodes)?;
    check_size(record.desired.size.required.max(record.size()))?;
    record.check_managed("replicated")?;
    let home = nodes.iter().find(|node| node.name == record.placement.node);
    let problem = if !record.id().is_local() {
        "they are for local volumes, and this is on NFS".into()
    } else if record.mirror().is_some() || record.is_fenced() || !record.replaced_by().is_empty() {
        "it is a mirror, is being moved, or has been replaced".into()
    } else if record.identity.settings.snapshot_directory {
        "a share cannot have both them and snapshotDirectory, since snapshots stay on one node".into()
    } else if !home.and_then(|home| home.report.pool(record.pool())).is_some_and(|pool| pool.takes_legs) {
        format!("its pool on node {} takes no leg; it must be an LVM pool, see `cistern doctor`", record.placement.node)
    } else {
        return Ok(());
    };
    Err(ModelError::invalid(REPLICAS, problem))
}

/// The pool that a volume's class has asked for, which each of its nodes must have.
fn pool_of(record: &Record) -> Option<&str> {
    if let Storage::Local { pool, .. } = &record.placement.storage { pool.as_deref() } else { None }
}

/// Whether `node` could take a new leg of the volume.
pub fn can_take_leg(node: &NodeView, record: &Record) -> bool {
    let size = record.stored_size().max(record.desired.size.required.plus(record.identity.settings.header_size()));
    let pool = node.report.pool(pool_of(record));
    let is_in_bounds = record.replication().is_none_or(|it| is_allowed(&node.report.topology, &it.allowed_topologies));
    let has_room = pool.is_some_and(|pool| pool.takes_legs && pool.space.available > size);
    node.up && is_in_bounds && has_room && !record.is_on(&node.name)
}

/// Prefers a zone that none of the `staying` legs is in, then a node that is not cordoned, then the primary's node, then
/// the most room. A leg on a cordoned node is better than none.
pub fn node_for_leg(nodes: &[NodeView], record: &Record, staying: &[&str]) -> Option<String> {
    let zone = |node: &NodeView| node.report.topology.get(&format!("{DRIVER_NAME}/zone")).cloned();
    let rank = |node: &&NodeView| {
        let neighbours = nodes.iter().filter(|other| staying.contains(&&*other.name) && zone(other) == zone(node));
        let is_primary = record.members().is_some_and(|members| members.primary_on(&node.name).is_some());
        let room = node.report.pool(pool_of(record)).map(|pool| pool.space.available);
        (Reverse(neighbours.count()), !node.is_cordoned, is_primary, room)
    };
    nodes.iter().filter(|node| can_take_leg(node, record)).max_by_key(rank).map(|node| node.name.clone())
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::model::{
        node::{NodeReport, PoolReport, Space},
        size::Bytes,
    };

    pub fn report(zone: &str, available: u64) -> NodeReport {
        let (name, space) = (Record::example().pool().unwrap().into(), Space::new(Bytes(available), Bytes(1)));
        let pool = PoolReport { name, default: true, takes_legs: true, space, ..PoolReport::default() };
        let topology = [("csi.cistern.dev/zone".into(), zone.into())].into();
        NodeReport { pools: vec![pool], topology, ..NodeReport::default() }
    }

    fn legs(nodes: &[(&str, &str, u64)], wanted: u8, phase: Phase) -> Result<String, String> {
        legs_within(&[], nodes, wanted, phase)
    }

    /// A node whose name is a capital is cordoned.
    fn legs_within(zones: &[&str], nodes: &[(&str, &str, u64)], wanted: u8, phase: Phase) -> Result<String, String> {
        let allowed = zones.iter().map(|zone| report(zone, 0).topology).collect();
        let view = |&(name, zone, gib): &(&str, &str, u64)| NodeView {
            name: name.into(),
            up: true,
            is_cordoned: name == name.to_uppercase(),
            report: report(zone, gib << 30).into(),
        };
        let mut record = Record::example();
        (record.placement.node, record.status.phase) = ("a".into(), phase);
        replicate(&nodes.iter().map(view).collect::<Vec<_>>(), &mut record, wanted, allowed)
            .map_err(|error| error.to_string())?;
        Ok(record.members().unwrap().current().map(|leg| leg.node.as_str()).collect())
    }

    #[test]
    fn legs_go_to_other_zones_before_they_go_to_the_most_room() {
        let nodes = [("a", "east", 50), ("b", "east", 900), ("c", "west", 60), ("d", "west", 70), ("e", "north", 0)];
        assert_eq!(legs(&nodes, 2, Phase::Pending).unwrap(), "ad");
        assert_eq!(legs(&nodes, 3, Phase::Pending).unwrap(), "adb");
    }

    #[test]
    fn legs_keep_to_the_allowed_topologies_and_go_to_a_cordoned_node_last() {
        let nodes = [("a", "east", 50), ("B", "east", 900), ("c", "east", 60), ("d", "west", 70)];
        assert_eq!(legs_within(&["east"], &nodes, 3, Phase::Pending).unwrap(), "acB");
        assert!(legs_within(&["east"], &nodes[..2], 3, Phase::Pending).unwrap_err().contains("allowedTopologies"));
    }

    #[test]
    fn a_volume_that_exists_has_one_current_leg_and_too_few_nodes_are_refused() {
        let nodes = [("a", "", 50), ("b", "", 50)];
        assert_eq!(legs(&nodes, 2, Phase::Ready).unwrap(), "a");
        assert!(legs(&nodes, 3, Phase::Pending).unwrap_err().contains("needs 3 ready nodes"));
        assert!(legs(&[], 2, Phase::Pending).unwrap_err().contains("set replicas.enabled"));
    }
}
