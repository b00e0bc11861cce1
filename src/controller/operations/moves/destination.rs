//! Chooses the node that a move group goes to, or says why no node will do. Only reads.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client, ResourceExt};

use crate::{
    controller::error::{ControllerError, Result},
    kube::{
        api::{call, unless_gone},
        claims::{Claims, bound_claim},
        nodes::is_cordoned,
        pods,
    },
    model::{node::NodeView, record::Record, size::Bytes},
    store::Store,
};

pub struct Destination {
    /// If absent, the node with the most room.
    pub node: Option<String>,
    /// If absent, a pool with the name of the source's.
    pub pool: Option<String>,
}

/// Returns the `named` node, or else the one with the most room, provided that it can take the volumes and run their
/// pods. `sources` pairs each volume with the pool that it goes to, and must not be empty.
pub async fn choose(
    client: &Client,
    store: &dyn Store,
    named: Option<String>,
    sources: &[(&Record, String)],
    pods: &[Pod],
    mirrored_on: &[String],
) -> Result<String> {
    let (nodes, home) = (store.nodes().all(), &sources[0].0.placement.node);
    let source_node = nodes.iter().find(|node| node.name == *home).filter(|node| node.up);
    let source_node = source_node
        .ok_or_else(|| ControllerError::NoNode(format!("its volume is on node {home}, which is not ready")))?;
    let mut candidates: Vec<&NodeView> =
        nodes.iter().filter(|node| named.as_ref().map_or(node.name != *home, |named| node.name == *named)).collect();
    candidates
        .sort_by_key(|node| std::cmp::Reverse(node.report.pool(Some(&sources[0].1)).map(|pool| pool.space.available)));
    let mut objections = Vec::new();
    for node in candidates {
        let is_linked = node.name == *home || source_node.report.peer.is_some() && node.report.peer.is_some();
        let objection = match lack_of_room(node, sources) {
            _ if !node.up => Some("is not ready".into()),
            _ if !is_linked => Some(format!("cannot fetch from {home}; both agents need --peer-ip")),
            _ if named.is_none() && mirrored_on.contains(&node.name) => Some(
                "has its mirror or its source, so one failure would take both; --to can name it all the same".into(),
            ),
            None => objection_of_pods(client, &node.name, pods).await?,
            lack => lack,
        };
        match objection {
            Some(objection) => objections.push(format!("node {} {objection}", node.name)),
            None => return Ok(node.name.clone()),
        }
    }
    let place = named.map_or_else(|| "another node".into(), |node| format!("node {node}"));
    Err(ControllerError::NoNode(if objections.is_empty() {
        format!("no agent has reported from {place}")
    } else {
        objections.join("; ")
    }))
}

/// The nodes that have the mirror of one of the volumes, or the source of one that is a mirror.
pub async fn nodes_with_mirrors_of(
    client: &Client,
    store: &dyn Store,
    sources: &[(&Record, String)],
) -> Result<Vec<String>> {
    let mut uids = Vec::new();
    for (source, _) in sources {
        let volume = Claims::new(client.clone()).volume(&source.identity.volume_name).await?;
        uids.extend(volume.as_ref().and_then(bound_claim).map(|claim| claim.uid));
    }
    let follows_one = |record: &Record| record.mirror().is_some_and(|mirror| uids.contains(&mirror.remote_uid));
    let followed: Vec<_> = sources.iter().filter_map(|(source, _)| Some(&source.mirror()?.remote_uid)).collect();
    let is_followed =
        |record: &Record| record.identity.claim.as_ref().is_some_and(|claim| followed.contains(&&claim.uid));
    let ends = store.cache().select(|record| !record.is_doomed() && (follows_one(record) || is_followed(record)));
    Ok(ends.iter().map(|end| end.placement.node.clone()).collect())
}

/// Says why the pods could not be scheduled on the node, if they could not.
async fn objection_of_pods(client: &Client, name: &str, pods: &[Pod]) -> Result<Option<String>> {
    let node = call("read node", name, unless_gone(Api::<Node>::all(client.clone()).get(name))).await?;
    let Some(node) = node else { return Ok(None) };
    if is_cordoned(&node) {
        return Ok(Some("is cordoned".into()));
    }
    Ok(pods.iter().find_map(|pod| Some(format!("cannot run pod {}: {}", pod.name_any(), pods::misfit(pod, &node)?))))
}

fn lack_of_room(node: &NodeView, sources: &[(&Record, String)]) -> Option<String> {
    sources.iter().find_map(|(_, name)| {
        let Some(pool) = node.report.pool(Some(name)) else { return Some(format!("has no pool {name}; see --pool")) };
        let in_pool = sources.iter().filter(|(_, other)| other == name);
        let needed: Bytes = in_pool.map(|(source, _)| source.stored_size().round_up(pool.space.unit)).sum();
        let available = pool.space.available;
        (needed > available).then(|| format!("has {available} available in pool {name}, and {needed} is needed"))
    })
}
