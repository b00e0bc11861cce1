//! A volume's health, from its record and its nodes' reports.

use std::sync::Arc;

use super::{
    damage::Damage,
    id::VolumeId,
    mount_key::MountKey,
    node::{NodeView, PoolReport},
    record::{Record, desired::State, status::Phase},
};

/// What is wrong with a volume; `None` if it is healthy.
pub type Condition = Option<String>;

/// Whether a snapshot was taken but could not be completed. Its record stays, to report that, until it is deleted.
pub fn is_broken_snapshot(record: &Record) -> bool {
    record.status.phase == Phase::Failed && record.desired.state != State::Doomed
}

/// `copies` must include the volume's broken snapshots.
pub fn of_volume(record: &Record, nodes: &[NodeView], copies: &[Arc<Record>]) -> Condition {
    let (volume, home) = (
        MountKey::for_handle(&record.id().to_string()).to_string(),
        nodes.iter().find(|node| node.name == record.placement.node),
    );
    let mounted =
        nodes.iter().find_map(|node| Some(format!("on node {}: {}", node.name, node.report.conditions.get(&volume)?)));
    let away =
        home.filter(|node| !node.up && record.id().is_local()).map(|node| format!("node {} is not ready", node.name));
    let damaged = home.and_then(|node| of_damage(record.id(), &node.report.damage));
    away.or(damaged).or(mounted).or_else(|| of_storage(record, home.map_or(&[], |node| &node.report.pools), copies))
}

pub fn of_damage(id: &VolumeId, damage: &[Damage]) -> Condition {
    damage.iter().find(|damage| damage.volume.as_ref() == Some(id)).map(|damage| damage.problem.clone())
}

pub fn of_storage(record: &Record, pools: &[PoolReport], copies: &[Arc<Record>]) -> Condition {
    let in_pool = record.pool().and_then(|name| match pools.iter().find(|pool| pool.is_called(name)) {
        Some(pool) => pool.problem.as_ref().map(|problem| format!("pool {name}: {problem}")),
        None => Some(format!("node {} does not report pool {name}", record.placement.node)),
    });
    let replaced = record.check_not_replaced().err().map(|error| error.to_string());
    replaced.or(in_pool).or_else(|| {
        let is_its =
            |copy: &&Arc<Record>| is_broken_snapshot(copy) && copy.identity.source.as_ref() == Some(record.id());
        let snapshot = copies.iter().find(is_its)?;
        Some(format!(
            "snapshot {} is lost: {}",
            snapshot.identity.volume_name,
            snapshot.status.failure.as_ref()?.message
        ))
    })
}
