//! Works out what a move would do, and whether it can. Only reads.

use kube::{Client, ResourceExt};

use super::{
    companions::{check_pods, companions, pods_of},
    destination::{Destination, choose, nodes_with_mirrors_of},
    journal::{VolumeMove, read_journals},
};
use crate::{
    admin::{
        error::{AdminError, Result},
        workload::{refuse, volume_of},
    },
    controller::provision::query::get_volume,
    kube::{api::handle_of, crds::journals::MoveSpec, pods},
    model::{
        claim::ClaimName,
        error::ModelError,
        id::{Kind, VolumeId},
        record::Record,
    },
    store::Store,
};

/// The moves of claims that share pods, and that must therefore end on one node.
pub struct MoveGroup {
    pub(super) moves: Vec<VolumeMove>,
    /// The pods that must restart.
    pub pods: Vec<String>,
    /// The destination has a mirror of one of the claims.
    pub joins_mirror: bool,
}

impl MoveGroup {
    pub fn claims(&self) -> impl Iterator<Item = ClaimName> {
        self.moves.iter().map(VolumeMove::name)
    }

    pub fn summary(&self) -> impl Iterator<Item = String> {
        self.moves.iter().map(|VolumeMove { journal, .. }| {
            let MoveSpec { claim, from, to, pool, step, .. } = &journal.spec;
            let resumed = journal.uid().map(|_| format!(" An earlier run stopped at the step {step:?}."));
            format!("Claim {claim} goes from node {from} to pool {pool} on node {to}.{}", resumed.unwrap_or_default())
        })
    }
}

/// Plans the move of a claim and its companions, resuming any that an earlier run began. Returns `None` if all are at
/// the destination already.
pub async fn plan_move(
    client: &Client,
    store: &dyn Store,
    name: &ClaimName,
    destination: &Destination,
) -> Result<Option<MoveGroup>> {
    let (mut moves, mut new) = (Vec::new(), Vec::new());
    let mut begun = read_journals(client, Some(name)).await?;
    let names = companions(client, name, &begun).await?;
    for companion in &names {
        if let Some(moving) = begun.remove(&companion.to_string()) {
            moves.push(moving);
            continue;
        }
        let volume = match volume_of(client, companion).await {
            Err(AdminError::Model(ModelError::Invalid { .. })) if companion != name => continue,
            volume => volume?,
        };
        let id = handle_of(&volume).and_then(VolumeId::parse).filter(|id| id.key().kind == Kind::Local);
        match id {
            // A replicated volume follows its pods to any node.
            Some(id) if store.find(&id).await?.is_some_and(|record| record.replication().is_some()) => {}
            Some(id) if !id.is_share() => new.push((volume, get_volume(store, &id.to_string()).await?)),
            _ if companion != name => {}
            Some(_) => return Err(refuse(name, "it is a share, and shares cannot be moved; clone it instead")),
            None => return Err(refuse(name, "it has no local volume of Cistern's")),
        }
    }
    let mut node = destination.node.clone();
    if let Some(VolumeMove { journal, .. }) = moves.first()
        && *node.get_or_insert(journal.spec.to.clone()) != journal.spec.to
    {
        return Err(refuse(
            name,
            format!("it is being moved to node {}; finish that, or run --abort", journal.spec.to),
        ));
    }
    let pool_of = |source: &Record| destination.pool.as_deref().or(source.pool()).unwrap_or_default().to_owned();
    new.retain(|(_, source)| Some(&source.placement.node) != node.as_ref() || source.pool() != Some(&pool_of(source)));
    let (mut pods, mut joins_mirror) = (pods_of(client, &names).await?, false);
    if !new.is_empty() {
        let sources: Vec<(&Record, String)> = new.iter().map(|(_, source)| (source, pool_of(source))).collect();
        let mirrored_on = nodes_with_mirrors_of(client, store, &sources).await?;
        let node = choose(client, store, node, &sources, &pods, &mirrored_on).await?;
        joins_mirror = mirrored_on.contains(&node);
        for (volume, source) in &new {
            source.check_managed("moved").and(source.check_whole())?;
            moves.push(VolumeMove::new(volume, source, &node, pool_of(source))?);
        }
        check_pods(client, &moves).await?;
    }
    pods.retain(pods::may_have_mounts);
    let pods = pods.iter().map(ResourceExt::name_any).collect();
    Ok((!moves.is_empty()).then_some(MoveGroup { moves, pods, joins_mirror }))
}

/// Returns the moves that earlier runs began for the claim and its companions. Fails if there is none.
pub async fn under_way(client: &Client, name: &ClaimName) -> Result<MoveGroup> {
    let mut begun = read_journals(client, Some(name)).await?;
    let names = companions(client, name, &begun).await?;
    let moves: Vec<VolumeMove> = names.iter().filter_map(|name| begun.remove(&name.to_string())).collect();
    if moves.is_empty() {
        Err(refuse(name, "no move of it is under way"))
    } else {
        Ok(MoveGroup { moves, pods: Vec::new(), joins_mirror: false })
    }
}
