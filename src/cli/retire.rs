//! `cistern retire-node`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use kube::{Api, ResourceExt};

use super::{
    args::{ClusterArgs, commands::RetireArgs},
    console,
};
use crate::{
    admin::agents::Agents,
    controller::provision::retire::Retirement,
    kube::{
        api::{call, delete_exactly, unless_gone},
        crds::NodePools,
    },
    model::{agent_request::AgentRequest, record::Record},
};

pub async fn run(cluster: &ClusterArgs, RetireArgs { node, pool, yes, asking }: RetireArgs) -> Result<()> {
    let (client, store) = cluster.connect_to_installation().await?;
    let agents = Agents { client: client.clone(), patience: asking.timeout };
    let lost = lost_in(&agents, &node, pool.as_deref()).await?;
    let is_lost = |record: &Record| lost.as_ref().is_none_or(|lost| lost.contains_key(&record.id().to_string()));
    let retirement = Retirement::plan(&client, &*store, &node, is_lost).await?;
    if retirement.records.is_empty() {
        match pool {
            Some(pool) => {
                bail!("pool {pool} on node {node} has lost no volume; check its name with `kubectl get nodepools`")
            }
            None => bail!("node {node} has no local volume; check its name with `kubectl get logicalvolumes`"),
        }
    }

    let named = |kind: &str, namespace: Option<String>, name: String| {
        [kind.into(), format!("{}/{name}", namespace.unwrap_or_default()), String::new()]
    };
    let claims = retirement.claims.iter().map(|claim| named("claim", claim.namespace(), claim.name_any()));
    let pods = retirement.pods.iter().map(|pod| named("pod", pod.namespace(), pod.name_any()));
    let records = retirement.records.iter().map(|record| {
        let id = record.id().to_string();
        let why = lost.as_ref().and_then(|lost| lost.get(&id).cloned()).unwrap_or_default();
        ["record".into(), id, why]
    });
    console::table(["DELETES", "NAME", "NOTE"], claims.chain(pods).chain(records))?;
    console::confirm("Delete these? Their workloads will start again with empty volumes.", yes).await?;
    // The answer may have taken long.
    ensure!(
        yes || lost_in(&agents, &node, pool.as_deref()).await? == lost,
        "the pool has changed meanwhile; run this again"
    );

    retirement.carry_out(&client, &*store, pool.is_none()).await?;
    let reports = Api::<NodePools>::all(client);
    if pool.is_none()
        && let Some(report) = call("read the pools of node", &node, unless_gone(reports.get(&node))).await?
    {
        delete_exactly("the pools of node", &reports, &report, None).await?;
    }
    console::say("Retired. No storage was touched: if it comes back, `cistern orphans` lists it.")
}

/// `None` stands for everything on a node that is down.
async fn lost_in(agents: &Agents, node: &str, pool: Option<&str>) -> Result<Option<BTreeMap<String, String>>> {
    let is_up = agents.nodes().await?.get(node) == Some(&true);
    let Some(pool) = pool else {
        ensure!(!is_up, "node {node} is ready; shut it down or delete its Node first, or name a lost pool with --pool");
        return Ok(None);
    };
    ensure!(
        is_up,
        "node {node} is not ready, so it cannot say what pool {pool} has lost; leave out --pool to retire it all"
    );
    let answer = agents.ask(node, AgentRequest { examine_pool: Some(pool.into()), ..AgentRequest::default() }).await?;
    let report = answer.with_context(|| format!("the agent on node {node} did not answer; check its pod"))?;
    console::warn(&report.sweep.problems);
    Ok(Some(report.sweep.lost))
}
