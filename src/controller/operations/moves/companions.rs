//! Finds the claims that must move together, and the pods that use them. Only reads.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};

use super::volume_move::VolumeMove;
use crate::{
    controller::{
        error::Result,
        operations::workload::{check_stoppable, pods_of},
    },
    kube::{api::list_all, claims::Claims, pods},
    model::{claim::ClaimName, id::VolumeId},
    store::Store,
};

/// Returns the claim itself, and every claim that must be on one node with one already found: a node-local claim of the
/// same pod, or a mirror of the same round.
pub async fn companions(
    client: &Client,
    store: &dyn Store,
    name: &ClaimName,
    begun: &BTreeMap<String, VolumeMove>,
) -> Result<Vec<ClaimName>> {
    let all = list_all("pods", &Api::<Pod>::namespaced(client.clone(), &name.namespace), None).await?;
    let in_namespace = |claim: String| ClaimName { name: claim, ..name.clone() };
    let (mut names, mut searched) = (vec![name.clone()], 0);
    while let Some(known) = names.get(searched).cloned() {
        searched += 1;
        let Some(id) = pinned_volume(client, &known, begun).await? else { continue };
        let moving =
            begun.get(&known.to_string()).into_iter().flat_map(|moving| moving.journal.spec.companions.clone());
        let mut others: Vec<ClaimName> =
            moving.map(in_namespace).filter(|other| begun.contains_key(&other.to_string())).collect();
        others.extend(mirrors_beside(store, &id));
        for pod in
            all.iter().filter(|pod| !pods::has_ended(pod) && pods::claims_of(pod).any(|claim| claim == known.name))
        {
            // The next pod gets ephemeral volumes of its own.
            others.extend(pods::claims_of(pod).filter(|claim| !pods::is_ephemeral_of(pod, claim)).map(in_namespace));
        }
        for other in others {
            if !names.contains(&other) && pinned_volume(client, &other, begun).await?.is_some() {
                names.push(other);
            }
        }
    }
    Ok(names)
}

/// The claim's volume, unless any node can mount that, so that it ties no pods together.
async fn pinned_volume(
    client: &Client,
    name: &ClaimName,
    begun: &BTreeMap<String, VolumeMove>,
) -> Result<Option<VolumeId>> {
    let claims = Claims::new(client.clone());
    let id = match (begun.get(&name.to_string()), claims.named(&name.namespace, &name.name).await?) {
        (Some(moving), _) => Some(moving.journal.spec.source.clone()),
        (None, Some(claim)) => claims.bound_handle(&claim).await?.as_deref().and_then(VolumeId::parse),
        (None, None) => None,
    };
    Ok(id.filter(VolumeId::is_pinned))
}

/// The claims of the mirrors that are cut together with this one, and share its node.
fn mirrors_beside(store: &dyn Store, id: &VolumeId) -> Vec<ClaimName> {
    let Some(own) = store.cache().find(id) else { return Vec::new() };
    let others =
        own.passes().round().into_iter().flat_map(|round| &round.mirrors).filter_map(|id| store.cache().find(id));
    let beside = others.filter(|other| other.placement.node == own.placement.node);
    beside.filter_map(|other| Some(other.identity.claim.clone()?.into())).collect()
}

/// Fails unless all pods of the moves' claims may be evicted at once.
pub async fn check_pods(client: &Client, moves: &[VolumeMove]) -> Result<()> {
    let names: Vec<ClaimName> = moves.iter().map(VolumeMove::name).collect();
    let mut pods = pods_of(client, &names).await?;
    pods.retain(pods::may_have_mounts);
    match names.first() {
        Some(name) => check_stoppable(client, name, &pods).await,
        None => Ok(()),
    }
}
