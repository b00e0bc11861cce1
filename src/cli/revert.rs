//! `cistern revert`.

use anyhow::Result;

use super::{
    args::commands::RevertArgs,
    cluster::{ClusterArgs, claim_name},
    console,
    operation::{show_pods, watch},
};
use crate::{
    controller::operations::revert::plan::{RevertPlan, RevertRequest, plan_revert},
    kube::crds::operations::Phase,
};

pub async fn run(
    cluster: &ClusterArgs,
    RevertArgs { claim, to, stop_pods, dry_run, yes, timeout }: RevertArgs,
) -> Result<()> {
    let (client, store) = cluster.connect_and_follow().await?;
    let (namespace, claim) =
        claim.map(|claim| claim_name(&client, &claim)).transpose()?.map(|it| (it.namespace, it.name)).unzip();
    let namespace = namespace.unwrap_or_else(|| client.default_namespace().into());
    let request = RevertRequest { namespace, claim, to, stop_pods, timeout };
    let RevertPlan { mut journal, summary, pods } = plan_revert(&client, &*store, &request).await?;
    summary.into_iter().try_for_each(console::say)?;
    show_pods(&pods)?;
    if dry_run {
        return console::say("Nothing was changed.");
    }
    console::confirm("Go ahead? A snapshot of the present state is taken first.", yes).await?;
    journal.submit(|_| false).await?;
    watch([&journal], Phase::Succeeded, timeout).await
}
