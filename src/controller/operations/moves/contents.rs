//! What a drain finds on its node, and how each claim would leave. Only reads.

use kube::Client;

use super::{
    destination::Destination,
    legs::{LegMove, replicated_volume_of},
    plan::{MoveGroup, plan_move},
    volume_move::{VolumeMove, read_moves},
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::{
        api::handle_of,
        claims::{Claims, bound_claim},
    },
    model::{claim::ClaimName, record::Record},
    store::{Selection, Store, Survey},
};

pub struct Contents {
    pub claims: Vec<ClaimName>,
    /// A line for each other thing on the node, with the reason why it stays.
    pub staying: Vec<String>,
}

pub enum Departure {
    /// A replicated volume moves one leg.
    Leg(LegMove),
    Group(MoveGroup),
}

pub async fn contents_of(
    client: &Client,
    store: &dyn Store,
    node: &str,
    destination: &Destination,
) -> Result<Contents> {
    if destination.node.as_deref() == Some(node) {
        return Err(ControllerError::Refused("--to names the node that is being drained".into()));
    }
    let (claims, staying) = claims_on(client, store, node).await?;
    if store.nodes().report(node).is_none() && claims.is_empty() && staying.is_empty() {
        return Err(ControllerError::Refused(format!("no agent has reported from node {node}")));
    }
    Ok(Contents { claims, staying })
}

/// `None` if the claim has left `node` meanwhile.
pub async fn plan_departure(
    client: &Client,
    store: &dyn Store,
    claim: &ClaimName,
    node: &str,
    destination: &Destination,
) -> Result<Option<Departure>> {
    if let Some(record) = replicated_volume_of(client, store, claim).await {
        let leg = LegMove::plan(store, claim, &record, Some(node), destination)?;
        let leg = leg.ok_or_else(|| ControllerError::Refused("--to names a node that has a leg of it".into()))?;
        return Ok(Some(Departure::Leg(leg)));
    }
    let group = Box::pin(plan_move(client, store, claim, destination)).await?;
    Ok(group.filter(|group| group.journals().any(|journal| journal.spec.from == node)).map(Departure::Group))
}

/// Returns the claims whose volumes are on the node, and a line for each other thing there, which stays.
async fn claims_on(client: &Client, store: &dyn Store, node: &str) -> Result<(Vec<ClaimName>, Vec<String>)> {
    let begun: Vec<VolumeMove> = read_moves(client, None).await?.into_values().collect();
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
