//! `cistern drain`.

use std::collections::HashSet;

use anyhow::{Context, Result};
use kube::Client;

use super::{
    args::commands::{DrainArgs, MovingArgs},
    cluster::ClusterArgs,
    console,
    move_claim::print_group,
    operation::watch,
};
use crate::{
    controller::{
        error::ControllerError,
        operations::{
            journal::Journal,
            moves::{
                contents::{Contents, Departure, contents_of, plan_departure},
                destination::Destination,
            },
        },
    },
    kube::crds::operations::{Drain, DrainSpec, FORMAT_VERSION, Operation, Phase},
    store::Store,
};

pub async fn run(cluster: &ClusterArgs, DrainArgs { node, to, abort, moving }: DrainArgs) -> Result<()> {
    let MovingArgs { pool, bandwidth, dry_run, yes, timeout } = moving;
    let (client, store) = cluster.connect_and_follow().await?;
    if abort {
        let drain = Journal::<Drain>::named(&client, &node).await?.filter(|drain| !drain.phase().has_ended());
        let drain = drain.with_context(|| format!("no drain of node {node} is under way"))?;
        drain.cancel().await?;
        return watch([&drain], Phase::Cancelled, timeout).await;
    }
    let destination = Destination { node: to.clone(), pool: pool.clone() };
    let (has_moves, left) = preview(&client, &*store, &node, &destination).await?;
    if dry_run {
        return console::say("Nothing was changed.").and(console::fail_on(&left));
    }
    if !has_moves {
        console::fail_on(&left)?;
        return console::say(format_args!("No volume is left on node {node}."));
    }
    console::confirm("Go ahead?", yes).await?;
    let timeout_seconds = timeout.as_secs().cast_signed();
    let spec = DrainSpec { format_version: FORMAT_VERSION, node: node.clone(), to, pool, bandwidth, timeout_seconds };
    let mut drain = Journal::new(&client, Drain::new(&node, spec));
    drain.submit(|found| (&found.spec.to, &found.spec.pool) == (&destination.node, &destination.pool)).await?;
    watch([&drain], Phase::Succeeded, timeout).await
}

/// Prints what would move. Returns whether anything might, and a line for each thing that cannot now.
async fn preview(client: &Client, store: &dyn Store, node: &str, to: &Destination) -> Result<(bool, Vec<String>)> {
    let Contents { claims, staying: mut left } = contents_of(client, store, node, to).await?;
    let (mut seen, mut has_moves) = (HashSet::new(), false);
    for claim in claims {
        if seen.contains(&claim) {
            continue;
        }
        let departure = plan_departure(client, store, &claim, node, to).await;
        has_moves |= matches!(departure, Ok(Some(_)) | Err(ControllerError::Budget { .. }));
        match departure {
            Ok(None) => {}
            Ok(Some(Departure::Leg(leg))) => console::say(leg.summary())?,
            Ok(Some(Departure::Group(group))) => {
                print_group(&group)?;
                seen.extend(group.claims());
            }
            Err(error) => left.push(format!("claim {claim} stays: {error}")),
        }
    }
    Ok((has_moves, left))
}
