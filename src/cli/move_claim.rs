//! `cistern move`.

use anyhow::Result;

use super::{
    args::commands::{MoveArgs, MovingArgs},
    cluster::{ClusterArgs, claim_name},
    console,
    operation::{show_pods, watch},
    progress::ProgressDisplay,
};
use crate::{
    controller::operations::moves::{
        abort::check_abortable,
        destination::Destination,
        legs::{LegMove, replicated_volume_of},
        plan::{MoveGroup, plan_move, under_way},
        volume_move::Pace,
    },
    kube::crds::operations::Phase,
};

pub async fn run(cluster: &ClusterArgs, MoveArgs { claim, to, abort, moving }: MoveArgs) -> Result<()> {
    let MovingArgs { pool, bandwidth, dry_run, yes, timeout } = moving;
    let (client, store) = cluster.connect_and_follow().await?;
    let (store, claim) = (&*store, claim_name(&client, &claim)?);
    if abort {
        let group = under_way(&client, store, &claim).await?;
        check_abortable(store, &group).await?;
        for journal in group.journals() {
            journal.cancel().await?;
        }
        return watch(group.journals(), Phase::Cancelled, timeout).await;
    }
    let destination = Destination { node: to, pool };
    let is_there = || console::say(format_args!("Claim {claim} is there already."));
    if let Some(record) = replicated_volume_of(&client, store, &claim).await {
        let Some(leg) = LegMove::plan(store, &claim, &record, None, &destination)? else { return is_there() };
        console::say(leg.summary())?;
        if dry_run {
            return console::say("Nothing was changed.");
        }
        console::confirm("Go ahead?", yes).await?;
        return console::say(Box::pin(leg.carry_out(store, timeout, &ProgressDisplay::new()?)).await?);
    }
    let Some(mut group) = plan_move(&client, store, &claim, &destination).await? else { return is_there() };
    print_group(&group)?;
    if dry_run {
        return console::say("Nothing was changed.");
    }
    console::confirm("Go ahead?", yes).await?;
    group.submit(&Pace { bandwidth, timeout, drain: None }).await?;
    watch(group.journals(), Phase::Succeeded, timeout).await
}

pub fn print_group(group: &MoveGroup) -> Result<()> {
    group.summary().try_for_each(console::say)?;
    if group.joins_mirror {
        console::say("That node also has its mirror or its source, so one failure would take both.")?;
    }
    show_pods(&group.pods)
}
