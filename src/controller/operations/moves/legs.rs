//! Moves one leg of a replicated volume. It is only asked for here: the replicas' upkeep and the primary do the work, so no pod
//! stops, and a run that is cut short harms nothing.

use std::time::Duration;

use kube::Client;
use tokio::time::{Instant, sleep};

use super::destination::Destination;
use crate::{
    controller::{
        error::{ControllerError, Result},
        operations::{
            observer::Observer,
            wait::POLL_INTERVAL,
            workload::{refuse, volume_of},
        },
        provision::legs::{can_take_leg, node_for_leg},
    },
    kube::api::handle_of,
    model::{
        claim::ClaimName,
        id::VolumeId,
        intake::Progress,
        record::{Record, legs},
        replication::{MAX_LEGS, membership::LegState},
    },
    store::Store,
};

pub struct LegMove {
    pub claim: ClaimName,
    id: VolumeId,
    from: String,
    to: String,
}

/// The record of the claim's volume, if that is replicated.
pub async fn replicated_volume_of(client: &Client, store: &dyn Store, claim: &ClaimName) -> Option<Record> {
    let volume = volume_of(client, claim).await.ok()?;
    let record = store.cache().find(&handle_of(&volume).and_then(VolumeId::parse)?)?;
    record.replication().is_some().then(|| Record::clone(&record))
}

impl LegMove {
    /// Plans to move the leg on `from`: by default one that is on its way already, or else the home. `None` if the
    /// destination has a leg that is to stay.
    pub fn plan(
        store: &dyn Store,
        claim: &ClaimName,
        record: &Record,
        from: Option<&str>,
        Destination { node: to, pool }: &Destination,
    ) -> Result<Option<Self>> {
        if pool.is_some() {
            return Err(refuse(claim, "it has replicas, whose legs are all in the pool that its class names"));
        }
        let (nodes, members) = (store.nodes().all(), record.members().cloned().unwrap_or_default());
        let present: Vec<_> = members.legs.iter().filter(|leg| leg.state != LegState::Leaving).collect();
        let moving = present.iter().map(|leg| leg.node.as_str()).find(|node| record.status.report_of(node).is_moving);
        let from = from.or(moving).unwrap_or(&record.placement.node).to_owned();
        let staying: Vec<&str> = present.iter().map(|leg| leg.node.as_str()).filter(|node| *node != from).collect();
        let has_begun = moving == Some(&from) || members.leg(&from).is_some_and(|leg| leg.state == LegState::Leaving);
        let to = match to {
            Some(to) if has_begun && staying.contains(&&**to) => to.clone(),
            Some(to) if present.iter().any(|leg| leg.node == *to) => return Ok(None),
            None if has_begun && !staying.is_empty() => staying[staying.len() - 1].to_owned(),
            _ if present.len() >= MAX_LEGS => {
                return Err(refuse(claim, "another of its legs is being replaced; try again later"));
            }
            Some(to) if nodes.iter().any(|node| node.name == *to && can_take_leg(node, record)) => to.clone(),
            Some(to) => {
                return Err(refuse(claim, format!("node {to} is not ready, takes no leg, or has no room for it")));
            }
            None => node_for_leg(&nodes, record, &staying)
                .ok_or_else(|| refuse(claim, "no other node is ready, takes legs, and has room for one"))?,
        };
        Ok(Some(Self { claim: claim.clone(), id: record.id().clone(), from, to }))
    }

    pub fn summary(&self) -> String {
        let Self { claim, from, to, .. } = self;
        format!("Claim {claim} gets a leg on node {to}, and then loses the one on node {from}. No pod restarts.")
    }

    /// Asks for the move, and waits for the old leg to be gone. Returns a line on the outcome.
    pub async fn carry_out(
        &self,
        store: &dyn Store,
        stall_timeout: Duration,
        observer: &dyn Observer,
    ) -> Result<String> {
        let Self { claim, id, from, to } = self;
        let ask = |record: &mut Record| {
            if record.is_on(from) {
                record.edit_replication(|replication| replication.members.add(to));
                record.status.leg_mut(from).report.is_moving = true;
            }
        };
        let (mut record, mut changed_at) = (store.amend(id, &ask).await?, Instant::now());
        observer.say(&format!("{claim}: filling its leg on node {to}")).await?;
        while record.is_on(from) {
            let (percent, storage) =
                (record.status.array.as_ref().map_or(0, |array| array.percent), legs::storage_on(&record, to));
            if let Some(failure) = storage.failure {
                return Err(refuse(claim, format!("its leg on node {to} cannot be made: {}", failure.message)));
            }
            if changed_at.elapsed() > stall_timeout {
                let advice = "it goes on by itself; see `cistern explain`";
                return Err(ControllerError::Refused(format!(
                    "the move of claim {claim} does not get on, though {advice}"
                )));
            }
            let (total, obstacle) = (record.size(), storage.obstacle.map(String::from));
            let read = total.times(f64::from(percent) / 100.0);
            observer.show(&Progress { read, total, ..Progress::default() }, obstacle.as_deref()).await?;
            sleep(POLL_INTERVAL * 5).await;
            let latest = store.find(id).await?.ok_or_else(|| refuse(claim, "it has been deleted"))?;
            if std::mem::replace(&mut record, latest).revision != record.revision {
                changed_at = Instant::now();
            }
        }
        Ok(format!("Moved a leg of {claim}, with no downtime."))
    }
}
