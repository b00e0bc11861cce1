//! `cistern move`, and the parts of it that `cistern drain` repeats for each move group.

use anyhow::{Context, Result};

use super::{
    args::commands::{MoveArgs, MovingArgs},
    cluster::{ClusterArgs, claim_name},
    console,
    progress::ProgressDisplay,
};
use crate::admin::moves::{
    abort::abort,
    destination::Destination,
    legs::{LegMove, replicated_volume_of},
    mover::Mover,
    passes::Copier,
    plan::{MoveGroup, plan_move, under_way},
};

pub async fn run(cluster: &ClusterArgs, args: MoveArgs) -> Result<()> {
    let MoveArgs { claim, to, moving, .. } = args;
    let mover = connect_mover(cluster, &moving).await?;
    let (client, store) = (&mover.client, mover.store());
    let claim = claim_name(client, &claim)?;
    if args.abort {
        let group = under_way(client, &claim).await?;
        return Box::pin(abort(client, store, mover.observer(), group)).await?.into_iter().try_for_each(console::say);
    }
    let destination = Destination { node: to, pool: moving.pool.clone() };
    let is_there = || console::say(format_args!("Claim {claim} is there already."));
    if let Some(record) = replicated_volume_of(client, store, &claim).await {
        let Some(leg) = LegMove::plan(store, &claim, &record, None, &destination)? else { return is_there() };
        console::say(leg.summary())?;
        if moving.dry_run {
            return console::say("Nothing was changed.");
        }
        console::confirm("Go ahead?", moving.yes).await?;
        return move_leg(&mover, &leg).await;
    }
    let Some(group) = plan_move(client, store, &claim, &destination).await? else { return is_there() };
    print_group(&group)?;
    if moving.dry_run {
        return console::say("Nothing was changed.");
    }
    console::confirm("Go ahead?", moving.yes).await?;
    move_group(&mover, group).await
}

pub async fn connect_mover(cluster: &ClusterArgs, args: &MovingArgs) -> Result<Mover> {
    let (client, store) = cluster.connect_and_follow().await?;
    let observer = Box::new(ProgressDisplay::new()?);
    Ok(Mover { client, copier: Copier { store, rate: args.bandwidth, stall_timeout: args.timeout, observer } })
}

pub fn print_group(group: &MoveGroup) -> Result<()> {
    group.summary().try_for_each(console::say)?;
    if group.joins_mirror {
        console::say("That node also has its mirror, so one failure would take both.")?;
    }
    if !group.pods.is_empty() {
        console::say(format_args!("These pods must restart: {}", group.pods.join(", ")))?;
    }
    Ok(())
}

pub async fn move_group(mover: &Mover, group: MoveGroup) -> Result<()> {
    let claims: Vec<String> = group.claims().map(|claim| claim.to_string()).collect();
    let downtime = Box::pin(mover.carry_out(group)).await;
    let downtime = downtime.context("the move has stopped, and can be run again, or given up with `move --abort`")?;
    console::say(format_args!(
        "Moved {}. Downtime: {:.1}s, until pods could start again.",
        claims.join(", "),
        downtime.as_secs_f64()
    ))
}

pub async fn move_leg(mover: &Mover, leg: &LegMove) -> Result<()> {
    Box::pin(leg.carry_out(&mover.copier)).await?;
    console::say(format_args!("Moved a leg of {}, with no downtime.", leg.claim))
}
