//! `cistern failover`.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

use super::{
    args::commands::FailoverArgs,
    cluster::{ClusterArgs, claim_name},
    console,
    operation::watch,
};
use crate::{
    admin::failover::{
        mirrors::{Promotion, plan_promotions},
        replicas::{Takeover, plan_failover},
    },
    kube::{claims::Claims, crds::operations::Phase},
    store::Store,
    work::clock,
};

const PATIENCE: Duration = Duration::from_mins(2);

pub async fn run(cluster: &ClusterArgs, FailoverArgs { node, claim, accept_data_loss }: FailoverArgs) -> Result<()> {
    let (client, store) = cluster.connect_and_follow().await?;
    let claim = claim.map(|claim| claim_name(&client, &claim)).transpose()?;
    let is_lost = store.nodes().is_lost(&node);
    let refusal = format!(
        "node {node} is ready; a mirror is promoted through its MirrorRelationship, and --claim gives up one leg there"
    );
    ensure!(is_lost || claim.is_some(), refusal);
    let plan = plan_failover(&Claims::new(client.clone()), &*store, &node, claim.as_ref()).await?;
    let (mut promotions, mut left) = plan_promotions(&client, &*store, &node, claim.as_ref()).await?;
    ensure!(is_lost || promotions.is_empty(), refusal);
    left.extend(plan.left);
    let rows: Vec<_> = plan.takeovers.iter().map(takeover_row).chain(promotions.iter().map(promotion_row)).collect();
    ensure!(
        !rows.is_empty() || !left.is_empty(),
        "no such mirrored or replicated volume waits for node {node}; see `cistern volumes`"
    );
    console::table(["VOLUME", "CLAIM", "GOES ON FROM NODE", "LOSES THE WRITES SINCE", "AGE"], rows)?;
    if !accept_data_loss {
        console::warn(&left);
    }
    ensure!(accept_data_loss, "nothing was changed; bring node {node} back, or pass --accept-data-loss");
    for Promotion { journal, .. } in &mut promotions {
        journal.submit(|_| true).await?;
    }
    for takeover in &plan.takeovers {
        takeover.carry_out(&*store).await?;
    }
    if !plan.takeovers.is_empty() {
        let count = plan.takeovers.len();
        console::say(format_args!("{count} failed over. If node {node} returns, its legs are overwritten."))?;
    }
    if !promotions.is_empty() {
        watch(promotions.iter().map(|promotion| &promotion.journal), Phase::Succeeded, PATIENCE).await?;
    }
    console::fail_on(&left)
}

fn takeover_row(takeover: &Takeover) -> [String; 5] {
    let identity = &takeover.record.identity;
    let claim = identity.claim.as_ref().map(ToString::to_string).unwrap_or_default();
    row(identity.volume_name.clone(), claim, &takeover.node, takeover.stale_since())
}

fn promotion_row(Promotion { journal, node, as_of }: &Promotion) -> [String; 5] {
    row(journal.name_any(), journal.spec.claim.clone(), node, Some(*as_of))
}

fn row(volume: String, claim: String, node: &str, since: Option<i64>) -> [String; 5] {
    let time = since.and_then(|since| Timestamp::from_second(since).ok()).map(|time| time.to_string());
    let age = since.map(|since| format!("{:#}", SignedDuration::from_secs(clock::now() - since)));
    [volume, claim, node.into(), time.unwrap_or("an unknown time".into()), age.unwrap_or("-".into())]
}
