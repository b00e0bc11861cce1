//! `cistern import` and `cistern adopt`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use kube::Client;

use super::{
    args::{
        ClusterArgs,
        commands::{AdoptArgs, ImportArgs},
    },
    console, setup,
};
use crate::{
    admin::{
        adopt::{Adopter, plan::Plan},
        agents::Agents,
        import::ImportAsClaim,
    },
    controller::provision::{Provisioner, tenants::Tenants},
    store::kubernetes::KubernetesStore,
    work::tasks::Tasks,
};

pub async fn import(
    cluster: &ClusterArgs,
    ImportArgs { original, claim, class, node, block, not_managed }: ImportArgs,
) -> Result<()> {
    let (client, _, provisioner) = connect(cluster).await?;
    let claim = setup::claim_name(&client, &claim)?;
    let import = ImportAsClaim { original, claim: claim.clone(), class, node, block, managed: !not_managed };
    let record = Box::pin(import.run(&client, &provisioner)).await?;
    console::say(format_args!("Claim {claim} has it now, as volume {} of {}.", record.id(), record.size()))
}

pub async fn adopt(
    cluster: &ClusterArgs,
    AdoptArgs { claim, dry_run, roll_back, yes, asking }: AdoptArgs,
) -> Result<()> {
    let (client, store, provisioner) = connect(cluster).await?;
    let claim = setup::claim_name(&client, &claim)?;
    let adopter = Adopter { agents: Agents { client, patience: asking.timeout }, store, provisioner };
    let Some(plan) = Box::pin(adopter.plan(&claim)).await? else {
        ensure!(!roll_back, "the volume of claim {claim} is Cistern's, and no adoption of it is under way");
        return console::say(format_args!("The volume of claim {claim} is Cistern's already."));
    };
    if roll_back {
        ensure!(plan.is_begun, "no adoption of claim {claim} is under way");
        Box::pin(adopter.roll_back(plan)).await?;
        return console::say("Rolled back.");
    }
    show(&plan)?;
    if dry_run {
        return console::say("Nothing was changed.");
    }
    console::confirm("Go ahead?", yes).await?;
    Box::pin(adopter.carry_out(plan, |step| eprintln!("{step}"))).await?;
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

/// It writes records and waits for their agents, as the controller does.
pub async fn connect(cluster: &ClusterArgs) -> Result<(Client, Arc<KubernetesStore>, Arc<Provisioner>)> {
    let ((client, store), tasks) = (cluster.connect_to_installation().await?, Tasks::default());
    for synced in store.follow_records(&tasks, None).into_iter().chain(store.follow_nodes(&tasks)) {
        synced.await?;
    }
    let provisioner = Provisioner::new(store.clone(), Some(Tenants::new(client.clone())), false);
    Ok((client, store, provisioner))
}
