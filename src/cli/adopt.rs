//! `cistern adopt`.

use anyhow::{Result, ensure};

use super::{
    args::commands::AdoptArgs,
    cluster::{ClusterArgs, claim_name},
    console,
    operation::{show_pods, watch},
};
use crate::{
    admin::{
        adopt::{Preview, plan_adoption},
        agents::Agents,
    },
    controller::operations::adoption::steps::can_roll_back,
    kube::crds::operations::Phase,
};

pub async fn run(cluster: &ClusterArgs, AdoptArgs { claim, dry_run, roll_back, yes, asking }: AdoptArgs) -> Result<()> {
    let (client, store) = cluster.connect_to_installation().await?;
    let claim = claim_name(&client, &claim)?;
    let agents = Agents { client, timeout: asking.timeout };
    let Some(preview) = Box::pin(plan_adoption(&agents, &claim)).await? else {
        ensure!(!roll_back, "the volume of claim {claim} is Cistern's, and no adoption of it is under way");
        return console::say(format_args!("The volume of claim {claim} is Cistern's already."));
    };
    let summary = preview.summary();
    let Preview { mut plan, pods, snapshots } = preview;
    if roll_back {
        ensure!(plan.journal.is_saved(), "no adoption of claim {claim} is under way");
        ensure!(
            can_roll_back(&*store, &plan).await?,
            "the storage of claim {claim} has been taken over, so its adoption goes on"
        );
        plan.journal.cancel().await?;
        return watch([&plan.journal], Phase::Cancelled, asking.timeout).await;
    }
    console::say(summary)?;
    show_pods(&pods)?;
    if !snapshots.is_empty() {
        console::say(format_args!("These snapshots stay with the old driver: {}", snapshots.join(", ")))?;
    }
    if dry_run {
        return console::say("Nothing was changed.");
    }
    console::confirm("Go ahead?", yes).await?;
    if !plan.journal.is_saved() {
        plan.journal.submit(|_| true).await?;
    }
    watch([&plan.journal], Phase::Succeeded, asking.timeout).await
}
