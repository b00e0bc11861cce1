//! `cistern adopt`.

use anyhow::{Result, ensure};

use super::{
    args::commands::AdoptArgs,
    cluster::{ClusterArgs, claim_name},
    console,
};
use crate::admin::{
    adopt::{
        plan::{Plan, plan_adoption},
        steps,
    },
    agents::Agents,
};

pub async fn run(cluster: &ClusterArgs, AdoptArgs { claim, dry_run, roll_back, yes, asking }: AdoptArgs) -> Result<()> {
    let (client, provisioner) = cluster.connect_as_provisioner().await?;
    let claim = claim_name(&client, &claim)?;
    let agents = Agents { client, timeout: asking.timeout };
    let Some(plan) = Box::pin(plan_adoption(&agents, &claim)).await? else {
        ensure!(!roll_back, "the volume of claim {claim} is Cistern's, and no adoption of it is under way");
        return console::say(format_args!("The volume of claim {claim} is Cistern's already."));
    };
    if roll_back {
        ensure!(plan.is_begun, "no adoption of claim {claim} is under way");
        Box::pin(steps::roll_back(&agents.client, &*provisioner.store, plan)).await?;
        return console::say("Rolled back.");
    }
    show(&plan)?;
    if dry_run {
        return console::say("Nothing was changed.");
    }
    console::confirm("Go ahead?", yes).await?;
    Box::pin(steps::carry_out(&agents.client, &provisioner, plan, |step| eprintln!("{step}"))).await?;
    console::say("Adopted.")
}

fn show(plan: &Plan) -> Result<()> {
    console::say(plan.summary())?;
    for (what, names) in
        [("These pods must restart", &plan.pods), ("These snapshots stay with the old driver", &plan.snapshots)]
    {
        if !names.is_empty() {
            console::say(format_args!("{what}: {}", names.join(", ")))?;
        }
    }
    Ok(())
}
