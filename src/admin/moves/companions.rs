//! Finds the claims that must move together, and the pods that use them. Only reads.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client};

use super::journal::VolumeMove;
use crate::{
    admin::{
        error::{AdminError, Result},
        workload::check_stoppable,
    },
    kube::{api::list_all, claims::Claims, pods},
    model::{claim::ClaimName, id::VolumeId},
};

/// Returns the claim itself, and every node-local claim that shares a pod with one already found.
pub async fn companions(
    client: &Client,
    name: &ClaimName,
    begun: &BTreeMap<String, VolumeMove>,
) -> Result<Vec<ClaimName>> {
    let all = list_all("pods", &Api::<Pod>::namespaced(client.clone(), &name.namespace), None).await?;
    let (claims, mut names, mut searched) = (Claims::new(client.clone()), vec![name.name.clone()], 0);
    while let Some(known) = names.get(searched).cloned() {
        searched += 1;
        let having = all.iter().filter(|pod| !pods::has_ended(pod) && pods::claims_of(pod).any(|claim| claim == known));
        for other in having.flat_map(pods::claims_of) {
            // A volume that any node can mount ties no pods together.
            let is_pinned = async || {
                let Some(claim) = claims.named(&name.namespace, &other).await? else { return Ok(false) };
                let id = claims.bound_handle(&claim).await?.as_deref().and_then(VolumeId::parse);
                let is_moving = begun.contains_key(&claim.reference.to_string());
                Ok::<_, AdminError>(is_moving || id.as_ref().is_some_and(VolumeId::is_pinned))
            };
            if !names.contains(&other) && is_pinned().await? {
                names.push(other);
            }
        }
    }
    Ok(names.into_iter().map(|claim| ClaimName { name: claim, ..name.clone() }).collect())
}

/// Lists the pods that use any of the claims and have not ended. The claims must be of one namespace.
pub async fn pods_of(client: &Client, names: &[ClaimName]) -> Result<Vec<Pod>> {
    let Some(first) = names.first() else { return Ok(Vec::new()) };
    let mut all = list_all("pods", &Api::<Pod>::namespaced(client.clone(), &first.namespace), None).await?;
    all.retain(|pod| {
        !pods::has_ended(pod) && pods::claims_of(pod).any(|claim| names.iter().any(|name| name.name == claim))
    });
    Ok(all)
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
