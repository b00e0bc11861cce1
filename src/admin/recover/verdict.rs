//! Decides whether one orphan gets a record, and on which node. A volume is left alone while another node may still
//! have it.

use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client};

use super::{
    binding::Volumes,
    legs::rebuild,
    step::{RecordChange, placed},
};
use crate::{
    admin::{
        agents::{Agents, Search},
        error::Result,
    },
    kube::{
        api::{call, unless_gone},
        persistent_volume,
    },
    model::{
        agent_request::AgentRequest,
        node::short_name,
        orphan::{Contents, OrphanStorage},
        record::Record,
        size::Bytes,
    },
};

pub(super) enum Verdict {
    Write(Box<Record>, RecordChange),
    /// With the reason, as a sentence that lacks the volume's id.
    Leave(String),
    /// The record matches the storage already.
    InOrder,
}

/// Judges one orphan. `seen` are the nodes that report it, and `old` is the record that has its name.
pub(super) async fn place(
    agents: &Agents,
    seen: &[(&String, &OrphanStorage)],
    old: Option<&Record>,
    volumes: &Volumes,
    search: &Search,
) -> Result<Verdict> {
    let id = seen[0].1.id();
    if seen.iter().any(|(_, orphan)| orphan.replication.is_some()) {
        return Ok(place_legs(seen, old));
    }
    let (volume, is_local) = (volumes.get(&id.to_string()), id.is_local());
    let pinned_elsewhere = |found: &Record| persistent_volume::other_node(volume?, found);
    let at_home = seen
        .iter()
        .find(|(node, orphan)| volume.is_some() && !id.is_share() && pinned_elsewhere(&orphan.record(node)).is_none());
    if is_local && seen.len() > 1 && at_home.is_none() {
        return Ok(Verdict::Leave(format!("is on both node {} and node {}", seen[0].0, seen[1].0)));
    }
    let (node, orphan) = *at_home.unwrap_or(&seen[0]);
    let found = orphan.record(node);
    let is_unfinished = matches!(orphan.contents, Contents::Suspect | Contents::Unfinished);
    let still_there = |old: &str| {
        Verdict::Leave(format!("is on node {node}, but node {old} may still have it too; if not, delete that Node"))
    };
    Ok(match old {
        _ if orphan.unlabelled => Verdict::Leave("has a damaged label; see \"Damage\" in docs/recovery.md".into()),
        _ if found.stored_size() == Bytes(0)
            || is_unfinished && old.is_none() && (volume.is_none() || orphan.label.unfinished) =>
        {
            Verdict::Leave("was never finished".into())
        }
        Some(other) if other.id() != id => {
            Verdict::Leave(format!("has been replaced by {}; see `cistern orphans`", other.id()))
        }
        Some(old) if !is_local || old.placement.node == *node => Verdict::InOrder,
        Some(old) if !has_left(agents, old, search).await? => still_there(&old.placement.node),
        Some(old) => Verdict::Write(placed(old, &found).into(), RecordChange::MovedFrom(old.placement.node.clone())),
        None => {
            let unheard = search.silent.iter().chain(&search.down);
            match unheard.into_iter().find(|old| Some(&short_name(old)) == pinned_elsewhere(&found)) {
                Some(old) if !is_deleted(&agents.client, old).await? => still_there(old),
                _ => Verdict::Write(found.into(), RecordChange::NewRecord),
            }
        }
    })
}

fn place_legs(seen: &[(&String, &OrphanStorage)], old: Option<&Record>) -> Verdict {
    let whole: Vec<_> = seen.iter().copied().filter(|(_, orphan)| !orphan.unlabelled).collect();
    match (old, rebuild(&whole)) {
        (Some(old), _) => match seen.iter().find(|(node, orphan)| old.id() != orphan.id() || !old.is_on(node)) {
            Some((node, _)) => {
                Verdict::Leave(format!("on node {node} is a leg that is no longer used; see `cistern orphans`"))
            }
            None => Verdict::InOrder,
        },
        (None, Some(record)) => Verdict::Write(record.into(), RecordChange::NewRecord),
        (None, None) => {
            Verdict::Leave("has replicas, and no node knows which leg is current; see docs/replicas.md".into())
        }
    }
}

/// Whether the storage is known to be gone from the record's node. Finding it elsewhere is no proof: two nodes can see
/// one volume group, and a node that is not ready may only be cut off.
async fn has_left(agents: &Agents, old: &Record, search: &Search) -> Result<bool> {
    if !search.reports.contains_key(&old.placement.node) {
        return is_deleted(&agents.client, &old.placement.node).await;
    }
    let request = AgentRequest { examine_pool: old.pool().map(String::from), ..AgentRequest::default() };
    let answer = agents.ask(&old.placement.node, request).await?;
    Ok(answer.is_some_and(|report| report.sweep.lost.contains_key(&old.id().to_string())))
}

async fn is_deleted(client: &Client, node: &str) -> Result<bool> {
    let api = Api::<Node>::all(client.clone());
    Ok(call("read node", node, unless_gone(api.get(node))).await?.is_none())
}
