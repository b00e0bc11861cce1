//! Carries out a `Drain`: moves every local volume off a node, one move group at a time. A claim that cannot be moved is
//! reported, and holds up no other.

use std::{collections::HashSet, time::Duration};

use kube::ResourceExt;

use super::{
    context::Context,
    follow::follow,
    journal::Journal,
    moves::{
        contents::{Departure, contents_of, plan_departure},
        destination::Destination,
        volume_move::{Pace, read_moves},
    },
    observer::Observer,
    workload::within_budgets,
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::crds::operations::{Drain, Operation, Phase},
    model::{claim::ClaimName, failure::Failure},
};

pub async fn run(cx: &Context, drain: Journal<Drain>) -> Result<()> {
    let (spec, timeout) = (&drain.spec, Duration::from_secs(drain.spec.timeout_seconds.unsigned_abs()));
    if drain.is_cancelled() {
        return cancel(cx, &drain, timeout).await;
    }
    let destination = Destination { node: spec.to.clone(), pool: spec.pool.clone() };
    let pace = Pace { bandwidth: spec.bandwidth, timeout, drain: Some(drain.name_any()) };
    drain.say(&format!("draining node {}", spec.node)).await?;
    let contents = match contents_of(&cx.client, cx.store(), &spec.node, &destination).await {
        Err(error) if !error.is_transient() => return drain.end(Phase::Failed, error.to_string()).await,
        contents => contents?,
    };
    let (mut seen, mut left) = (HashSet::new(), Vec::new());
    for claim in contents.claims {
        drain.check_not_cancelled().await?;
        if seen.contains(&claim) {
            continue;
        }
        match Box::pin(depart(cx, &drain, &claim, &destination, &pace, &mut seen)).await {
            Ok(outcome) => drain.say(&outcome).await?,
            Err(error @ (ControllerError::Cancelled | ControllerError::Api(_))) if error.is_transient() => {
                return Err(error);
            }
            Err(error) => left.push(format!("claim {claim} stays: {error}")),
        }
        seen.insert(claim);
    }
    let contents = contents_of(&cx.client, cx.store(), &spec.node, &destination).await?;
    let newcomers = contents.claims.iter().filter(|claim| !seen.contains(claim));
    left.extend(
        newcomers.map(|claim| format!("claim {claim} stays: it came meanwhile; cordon the node, and drain it again")),
    );
    left.extend(contents.staying);
    if left.is_empty() {
        drain.end(Phase::Succeeded, format!("No volume is left on node {}.", spec.node)).await
    } else {
        drain.end(Phase::Failed, left.join("\n")).await
    }
}

/// Moves the claim, and adds those that go with it to `seen`. Returns a line on the outcome.
async fn depart(
    cx: &Context,
    drain: &Journal<Drain>,
    claim: &ClaimName,
    destination: &Destination,
    pace: &Pace,
    seen: &mut HashSet<ClaimName>,
) -> Result<String> {
    // The pod that was moved last may still be starting, and using up a budget.
    let plan = || plan_departure(&cx.client, cx.store(), claim, &drain.spec.node, destination);
    match Box::pin(within_budgets(pace.timeout, drain, plan)).await? {
        None => Ok(format!("Claim {claim} has left already.")),
        Some(Departure::Leg(leg)) => leg.carry_out(cx.store(), pace.timeout, drain).await,
        Some(Departure::Group(mut group)) => {
            seen.extend(group.claims());
            group.submit(pace).await?;
            Ok(follow(group.journals(), Phase::Succeeded, pace.timeout, drain).await?.join(" "))
        }
    }
}

/// Gives up the moves that are under way. One that has gone too far is finished.
async fn cancel(cx: &Context, drain: &Journal<Drain>, timeout: Duration) -> Result<()> {
    let mut own: Vec<_> = read_moves(&cx.client, None).await?.into_values().map(|moving| moving.journal).collect();
    own.retain(|journal| journal.spec.drain == drain.metadata.name);
    for journal in &own {
        journal.cancel().await?;
    }
    let outcomes = follow(&own, Phase::Cancelled, timeout, drain).await.unwrap_or_else(|other| vec![other.to_string()]);
    let ending = format!("The drain of node {} is cancelled.", drain.spec.node);
    drain.end(Phase::Cancelled, [outcomes, vec![ending]].concat().join("\n")).await
}
