//! `cistern move` and `cistern drain`.

use std::{collections::HashSet, sync::Mutex};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};

use super::{
    args::{
        ClusterArgs,
        commands::{DrainArgs, MoveArgs, MovingArgs},
    },
    console,
    migrate::connect,
    setup,
};
use crate::{
    admin::moves::{
        Mover, Watcher,
        plan::{Destination, Party},
    },
    model::{claim::ClaimName, intake::Progress},
    work::tasks::locked,
};

const BAR: &str = "  {bar:30} {binary_bytes} of {binary_total_bytes}, {eta} left {wide_msg}";

pub async fn move_claim(cluster: &ClusterArgs, MoveArgs { claim, to, abort, moving }: MoveArgs) -> Result<()> {
    let mover = mover(cluster, &moving).await?;
    let claim = setup::claim_name(&mover.client, &claim)?;
    if abort {
        return mover.abort(mover.under_way(&claim).await?).await?.into_iter().try_for_each(console::say);
    }
    let Some(party) = mover.plan(&claim, &Destination { node: to, pool: moving.pool }).await? else {
        return console::say(format_args!("Claim {claim} is there already."));
    };
    show(&party)?;
    if moving.dry_run {
        return console::say("Nothing was changed.");
    }
    console::confirm("Go ahead?", moving.yes).await?;
    carry_out(&mover, party).await
}

pub async fn drain(cluster: &ClusterArgs, DrainArgs { node, to, moving }: DrainArgs) -> Result<()> {
    let (mover, destination) = (mover(cluster, &moving).await?, Destination { node: to, pool: moving.pool });
    anyhow::ensure!(destination.node.as_ref() != Some(&node), "--to names the node that is being drained");
    let (claims, mut left) = mover.claims_on(&node).await?;
    let is_known = mover.store.nodes().all().iter().any(|known| known.name == node);
    anyhow::ensure!(is_known || !claims.is_empty() || !left.is_empty(), "no agent has reported from node {node}");
    let (mut leaders, mut seen) = (Vec::new(), HashSet::new());
    for claim in claims {
        if seen.contains(&claim) {
            continue;
        }
        match mover.plan(&claim, &destination).await {
            Ok(None) => {}
            Ok(Some(party)) => {
                show(&party)?;
                seen.extend(party.claims());
                leaders.push(claim);
            }
            Err(error) => left.push(format!("claim {claim} stays: {error}")),
        }
    }
    if moving.dry_run {
        return console::say("Nothing was changed.").and(console::fail_on(&left));
    }
    console::confirm("Go ahead?", moving.yes || leaders.is_empty()).await?;
    for claim in leaders {
        // Planned again, since those before it have taken room.
        let outcome = async {
            match mover.plan(&claim, &destination).await? {
                Some(party) => carry_out(&mover, party).await,
                None => Ok(()),
            }
        };
        left.extend(Box::pin(outcome).await.err().map(|error| format!("claim {claim} stays: {error:#}")));
    }
    console::fail_on(&left)?;
    console::say(format_args!("No volume is left on node {node}."))
}

async fn mover(cluster: &ClusterArgs, MovingArgs { bandwidth, timeout, .. }: &MovingArgs) -> Result<Mover> {
    let (client, store, _) = connect(cluster).await?;
    let watcher =
        Box::new(Terminal { bar: Mutex::new(ProgressBar::hidden()), style: ProgressStyle::with_template(BAR)? });
    Ok(Mover { client, store, rate: *bandwidth, patience: *timeout, watcher })
}

fn show(party: &Party) -> Result<()> {
    party.summary().try_for_each(console::say)?;
    if party.joins_mirror {
        console::say("That node also has its mirror, so one failure would take both.")?;
    }
    if !party.pods.is_empty() {
        console::say(format_args!("These pods must restart: {}", party.pods.join(", ")))?;
    }
    Ok(())
}

async fn carry_out(mover: &Mover, party: Party) -> Result<()> {
    let claims: Vec<String> = party.claims().map(|claim| claim.to_string()).collect();
    let downtime = Box::pin(mover.carry_out(party)).await;
    let downtime = downtime.context("the move has stopped, and can be run again, or given up with `move --abort`")?;
    console::say(format_args!(
        "Moved {}. Downtime: {:.1}s, until pods could start again.",
        claims.join(", "),
        downtime.as_secs_f64()
    ))
}

/// The bar shows only on a terminal.
struct Terminal {
    bar: Mutex<ProgressBar>,
    style: ProgressStyle,
}

impl Watcher for Terminal {
    fn step(&self, claim: &ClaimName, step: &str) {
        let mut bar = locked(&self.bar);
        bar.finish_and_clear();
        eprintln!("{claim}: {step}");
        *bar = ProgressBar::no_length().with_style(self.style.clone());
    }

    fn progress(&self, progress: &Progress, obstacle: Option<&str>) {
        let bar = locked(&self.bar);
        // A pass that is resumed starts with a leap, which says nothing about its pace.
        let is_first = bar.length().is_none_or(|length| length == 0);
        bar.set_length(progress.total.0);
        bar.set_position(progress.read.0);
        if is_first {
            bar.reset_eta();
        }
        bar.set_message(console::harmless(obstacle.unwrap_or_default()));
        if progress.done {
            bar.finish_and_clear();
        }
    }
}
