//! `cistern failover`.

use anyhow::{Result, ensure};
use k8s_openapi::jiff::Timestamp;

use super::{
    args::commands::FailoverArgs,
    cluster::{ClusterArgs, claim_name},
    console,
};
use crate::{
    admin::failover::{Takeover, plan_failover},
    kube::claims::Claims,
};

pub async fn run(cluster: &ClusterArgs, FailoverArgs { node, claim, accept_data_loss }: FailoverArgs) -> Result<()> {
    let (client, store) = cluster.connect_and_follow().await?;
    let claim = claim.map(|claim| claim_name(&client, &claim)).transpose()?;
    let plan = plan_failover(&Claims::new(client), &*store, &node, claim.as_ref()).await?;
    console::table(["VOLUME", "CLAIM", "GOES ON FROM NODE", "LOSES THE WRITES SINCE"], plan.takeovers.iter().map(row))?;
    ensure!(accept_data_loss, "nothing was changed; bring node {node} back, or pass --accept-data-loss");
    for takeover in &plan.takeovers {
        takeover.carry_out(&*store).await?;
    }
    console::say(format_args!(
        "{} failed over. If node {node} returns, its legs are overwritten.",
        plan.takeovers.len()
    ))?;
    console::fail_on(&plan.left)
}

fn row(takeover: &Takeover) -> [String; 4] {
    let (identity, since) =
        (&takeover.record.identity, takeover.stale_since().and_then(|it| Timestamp::from_second(it).ok()));
    let claim = identity.claim.as_ref().map(ToString::to_string).unwrap_or_default();
    [
        identity.volume_name.clone(),
        claim,
        takeover.node.clone(),
        since.map_or("an unknown time".into(), |it| it.to_string()),
    ]
}
