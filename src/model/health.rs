//! A volume's health, from its record and its nodes' reports.

use std::sync::Arc;

use super::{
    damage::Damage,
    id::VolumeId,
    mount_key::MountKey,
    node::{NodeView, PoolReport},
    record::{Record, desired::State, legs, status::Phase},
    replication::reports::Activity,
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
    let away = if record.replication().is_some() { of_replicas(record) } else { away };
    away.or(damaged).or(mounted).or_else(|| of_storage(record, home.map_or(&[], |node| &node.report.pools), copies))
}

/// What keeps a replicated volume from being used, or from surviving the loss of as many nodes as it should.
pub fn of_replicas(whole: &Record) -> Condition {
    let (replication, array) = (whole.replication()?, whole.status.array.as_deref().cloned().unwrap_or_default());
    let (members, is_down) = (&replication.members, |node: &str| whole.status.report_of(node).is_down);
    if let Some(node) = array.disputed_by {
        return Some(format!(
            "its record contradicts what node {node} has noted, as after a restore of etcd; choose the legs to give up \
             with `cistern failover NODE --claim CLAIM --accept-data-loss`"
        ));
    }
    let (lost, sound): (Vec<&str>, Vec<&str>) =
        members.current().map(|leg| leg.node.as_str()).partition(|node| is_down(node));
    if let (Some(first), true) = (lost.first(), sound.is_empty()) {
        return Some(format!(
            "it waits for node {}, since no other leg is current; bring that back, or give up its last writes with \
             `cistern failover {first} --accept-data-loss`",
            lost.join(" or ")
        ));
    }
    if sound.len() >= replication.wanted.into() {
        let differences = array.differences;
        return (differences.0 > 0).then(|| format!("its last scrub found that its legs differ in {differences}"));
    }
    let trouble = members.legs.iter().filter(|leg| !sound.contains(&&*leg.node)).map(|leg| {
        let storage = legs::storage_on(whole, &leg.node);
        let why = match storage.failure.map(|fault| fault.message).or(storage.obstacle.map(String::from)) {
            _ if is_down(&leg.node) => "its node is not ready".into(),
            Some(why) => why,
            None if array.activity == Some(Activity::Resync) && leg.link.is_some() => {
                format!("its resync is at {}%", array.percent)
            }
            None if !leg.is_behind() => "it is being removed".into(),
            None if members.primary.is_some() => "it has yet to join".into(),
            None => "it waits for a primary; a pod from before the volume had replicas must restart once".into(),
        };
        format!("the one on node {}: {why}", leg.node)
    });
    let trouble = trouble.reduce(|all, next| format!("{all}, and {next}"));
    Some(format!(
        "{} of its {} legs are in service; {}",
        sound.len(),
        replication.wanted,
        trouble.unwrap_or_else(|| "give another node a pool that has room for one".into())
    ))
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
