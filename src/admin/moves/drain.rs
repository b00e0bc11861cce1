//! Moves every local volume off a node, one move group at a time. A claim that cannot be moved is reported, and holds
//! up no other.

use std::{collections::HashSet, fmt::Display};

use kube::Client;

use super::{
    destination::Destination,
    journal::{VolumeMove, read_journals},
    legs::{LegMove, replicated_volume_of},
    plan::{MoveGroup, plan_move},
};
use crate::{
    admin::error::{AdminError, Result},
    kube::{
        api::handle_of,
        claims::{Claims, bound_claim},
    },
    model::{claim::ClaimName, record::Record},
    store::{Selection, Store, Survey},
};

pub struct Drain {
    destination: Destination,
    /// One claim of each move group.
    leaders: Vec<ClaimName>,
    /// The replicated volumes, which move one leg each.
    pub legs: Vec<LegMove>,
    /// A line for each thing that stays on the node, with the reason.
    pub left: Vec<String>,
}

impl Drain {
    /// Plans the moves, and passes each group to `show` as soon as it is planned. Changes nothing.
    pub async fn plan<E: From<AdminError>>(
        client: &Client,
        store: &dyn Store,
        node: &str,
        destination: Destination,
        mut show: impl FnMut(&MoveGroup) -> Result<(), E>,
    ) -> Result<Self, E> {
        if destination.node.as_deref() == Some(node) {
            return Err(AdminError::Refused("--to names the node that is being drained".into()).into());
        }
        let (claims, mut left) = claims_on(client, store, node).await?;
        let is_known = store.nodes().all().iter().any(|known| known.name == node);
        if !is_known && claims.is_empty() && left.is_empty() {
            return Err(AdminError::Refused(format!("no agent has reported from node {node}")).into());
        }
        let (mut leaders, mut legs, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for claim in claims {
            if seen.contains(&claim) {
                continue;
            }
            if let Some(record) = replicated_volume_of(client, store, &claim).await {
                match LegMove::plan(store, &claim, &record, Some(node), &destination) {
                    Ok(Some(leg)) => legs.push(leg),
                    Ok(None) => left.push(format!("claim {claim} stays: --to names a node that has a leg of it")),
                    Err(error) => left.push(format!("claim {claim} stays: {error}")),
                }
                continue;
            }
            match plan_move(client, store, &claim, &destination).await {
                Ok(None) => {}
                Ok(Some(group)) => {
                    show(&group)?;
                    seen.extend(group.claims());
                    leaders.push(claim);
                }
                Err(error) => left.push(format!("claim {claim} stays: {error}")),
            }
        }
        Ok(Self { destination, leaders, legs, left })
    }

    pub fn has_moves(&self) -> bool {
        !self.leaders.is_empty() || !self.legs.is_empty()
    }

    /// Passes each leg in turn to `move_leg`, and each group to `move_group`. Returns a line for each thing that stays on the node.
    pub async fn carry_out<E: From<AdminError> + Display>(
        self,
        client: &Client,
        store: &dyn Store,
        move_leg: impl AsyncFn(&LegMove) -> Result<(), E>,
        move_group: impl AsyncFn(MoveGroup) -> Result<(), E>,
    ) -> Vec<String> {
        let Self { destination, leaders, legs, mut left } = self;
        for leg in &legs {
            left.extend(move_leg(leg).await.err().map(|error| format!("claim {} stays: {error:#}", leg.claim)));
        }
        for claim in leaders {
            // Each group is planned again, since the groups before it have taken room.
            let outcome = async {
                match plan_move(client, store, &claim, &destination).await? {
                    Some(group) => move_group(group).await,
                    None => Ok(()),
                }
            };
            left.extend(Box::pin(outcome).await.err().map(|error| format!("claim {claim} stays: {error:#}")));
        }
        left
    }
}

/// Returns the claims whose volumes are on the node, and a line for each other thing there, which stays.
async fn claims_on(client: &Client, store: &dyn Store, node: &str) -> Result<(Vec<ClaimName>, Vec<String>)> {
    let begun: Vec<VolumeMove> = read_journals(client, None).await?.into_values().collect();
    let mut claims: Vec<ClaimName> =
        begun.iter().filter(|moving| moving.journal.spec.from == node).map(VolumeMove::name).collect();
    let (reader, Survey { records, unreadable }) =
        (Claims::new(client.clone()), store.survey(Selection::Node(node)).await?);
    let mut left: Vec<String> =
        unreadable.iter().map(|record| format!("the storage of {} stays: {}", record.key, record.problem)).collect();
    for record in records {
        let (id, name) = (record.id(), &record.identity.volume_name);
        if record.is_doomed() || begun.iter().any(|moving| moving.journal.spec.source == *id) {
            continue;
        }
        if let Some(served) = record.serves() {
            left.extend(why_helper_stays(&record, store.find(served).await?.as_ref()));
            continue;
        }
        // The base of a backup goes with its volume.
        if record.is_uploaded() {
            continue;
        }
        if record.upload().is_some() {
            left.push(format!("snapshot {name} stays until it has reached its backup target"));
            continue;
        }
        if id.is_snapshot() {
            left.push(format!("snapshot {name} stays, since snapshots are not moved; it can be restored on any node"));
            continue;
        }
        let volume = reader.volume(name).await?.filter(|volume| handle_of(volume) == Some(&id.to_string()));
        match volume.as_ref().and_then(bound_claim) {
            Some(claim) => claims.push(claim.into()),
            None => left.push(format!("volume {id} stays, since no claim is bound to it")),
        }
    }
    Ok((claims, left))
}

/// Says why a helper snapshot keeps the node from being empty, if it does. A move's helpers go with the move, and a
/// mirror can do without those on its source's node.
fn why_helper_stays(helper: &Record, served: Option<&Record>) -> Option<String> {
    let id = helper.id();
    let Some(served) = served else {
        return helper
            .is_checkpoint()
            .then(|| format!("snapshot {id} stays, since it is all that is left of a mirror"));
    };
    let is_clone = served.identity.source.is_some() && served.mirror().is_none();
    let is_read = !served.is_doomed() && served.pass().is_some_and(|pass| pass.from.as_ref() == Some(id));
    (is_clone && is_read).then(|| {
        format!(
            "snapshot {id} stays until the clone {} on node {} is whole",
            served.identity.volume_name, served.placement.node
        )
    })
}
