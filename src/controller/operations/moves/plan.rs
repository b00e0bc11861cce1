//! Works out what a move would do, and whether it can. Only reads.

use kube::{Client, ResourceExt};

use super::{
    companions::{check_pods, companions},
    destination::{Destination, choose, nodes_with_mirrors_of},
    fence::check_movable,
    volume_move::{Pace, VolumeMove, read_moves},
};
use crate::{
    controller::{
        error::{ControllerError, Result},
        operations::{
            journal::Journal,
            workload::{pods_of, refuse, volume_of},
        },
        provision::query::get_volume,
    },
    kube::{
        api::handle_of,
        crds::operations::{Move, MoveSpec},
        pods,
    },
    model::{
        claim::ClaimName,
        error::ModelError,
        failure::Failure,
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

    pub fn journals(&self) -> impl Iterator<Item = &Journal<Move>> {
        self.moves.iter().map(|moving| &moving.journal)
    }

    /// Hands the moves to the controller. The first is enough: the controller makes any that are missing.
    pub async fn submit(&mut self, pace: &Pace) -> Result<()> {
        for moving in &mut self.moves {
            match Box::pin(moving.submit(pace)).await {
                Err(error) if error.is_conflict() => Box::pin(moving.submit(pace)).await?,
                submitted => submitted?,
            }
        }
        Ok(())
    }

    pub fn summary(&self) -> impl Iterator<Item = String> {
        self.moves.iter().map(|VolumeMove { journal, .. }| {
            let MoveSpec { claim, from, to, pool, step, .. } = &journal.spec;
            let resumed = journal.is_saved().then(|| format!(" An earlier run has come to the step {step:?}."));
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
    let mut begun = read_moves(client, Some(name)).await?;
    let names = companions(client, store, name, &begun).await?;
    for companion in &names {
        if let Some(moving) = begun.remove(&companion.to_string()) {
            moves.push(moving);
            continue;
        }
        let volume = match volume_of(client, companion).await {
            Err(ControllerError::Model(ModelError::Invalid { .. })) if companion != name => continue,
            volume => volume?,
        };
        let id = handle_of(&volume).and_then(VolumeId::parse).filter(|id| id.key().kind == Kind::Local);
        match id {
            // A replicated volume follows its pods to any node.
            Some(id) if store.find(&id).await?.is_some_and(|record| record.replication().is_some()) => {}
            Some(id) => new.push((volume, get_volume(store, &id.to_string()).await?)),
            None if companion != name => {}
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
    if let Some(pod) = pods.iter().find(|pod| pods::is_ephemeral_of(pod, &name.name) && moves.is_empty()) {
        return Err(refuse(name, format!("it is an ephemeral volume, and goes when pod {} does", pod.name_any())));
    }
    if !new.is_empty() {
        let sources: Vec<(&Record, String)> = new.iter().map(|(_, source)| (source, pool_of(source))).collect();
        let mirrored_on = nodes_with_mirrors_of(client, store, &sources).await?;
        // The pods of a share need not follow it.
        let following = if sources[0].0.is_pinned() { &pods[..] } else { &[] };
        let node = choose(client, store, node, &sources, following, &mirrored_on).await?;
        joins_mirror = mirrored_on.contains(&node);
        for (volume, source) in &new {
            check_movable(source)?;
            moves.push(VolumeMove::new(client, volume, source, (&node, pool_of(source)), &names)?);
        }
        check_pods(client, &moves).await?;
    }
    pods.retain(pods::may_have_mounts);
    let pods = pods.iter().map(ResourceExt::name_any).collect();
    Ok((!moves.is_empty()).then_some(MoveGroup { moves, pods, joins_mirror }))
}

/// Returns the moves that earlier runs began for the claim and its companions. Fails if there is none.
pub async fn under_way(client: &Client, store: &dyn Store, name: &ClaimName) -> Result<MoveGroup> {
    let mut begun = read_moves(client, Some(name)).await?;
    let mut names = companions(client, store, name, &begun).await?;
    // The steps come in one order, whichever of the group's Moves is carried out.
    names.sort_by_key(ToString::to_string);
    let moves: Vec<VolumeMove> = names.iter().filter_map(|name| begun.remove(&name.to_string())).collect();
    if moves.is_empty() {
        Err(refuse(name, "no move of it is under way"))
    } else {
        Ok(MoveGroup { moves, pods: Vec::new(), joins_mirror: false })
    }
}
