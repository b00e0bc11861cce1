//! `cistern drain`.

use anyhow::Result;

use super::{
    args::commands::DrainArgs,
    cluster::ClusterArgs,
    console,
    move_claim::{connect_mover, move_group, move_leg, print_group},
};
use crate::admin::moves::{destination::Destination, drain::Drain, legs::LegMove};

pub async fn run(cluster: &ClusterArgs, DrainArgs { node, to, moving }: DrainArgs) -> Result<()> {
    let mover = connect_mover(cluster, &moving).await?;
    let destination = Destination { node: to, pool: moving.pool };
    let drain = Drain::plan(&mover.client, mover.store(), &node, destination, print_group).await?;
    drain.legs.iter().map(LegMove::summary).try_for_each(console::say)?;
    if moving.dry_run {
        return console::say("Nothing was changed.").and(console::fail_on(&drain.left));
    }
    console::confirm("Go ahead?", moving.yes || !drain.has_moves()).await?;
    let (leg, group) = (async |leg: &_| move_leg(&mover, leg).await, async |group| move_group(&mover, group).await);
    let left = drain.carry_out(&mover.client, mover.store(), leg, group).await;
    console::fail_on(&left)?;
    console::say(format_args!("No volume is left on node {node}."))
}
