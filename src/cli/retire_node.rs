//! `cistern retire-node`.

use anyhow::Result;
use kube::ResourceExt;

use super::{args::commands::RetireArgs, cluster::ClusterArgs, console};
use crate::admin::{
    agents::Agents,
    retire::{RetirePlan, RetireTarget},
};

pub async fn run(cluster: &ClusterArgs, RetireArgs { node, pool, yes, asking }: RetireArgs) -> Result<()> {
    let (client, store) = cluster.connect_to_installation().await?;
    let agents = Agents { client, timeout: asking.timeout };
    let plan = RetirePlan::new(&agents, &*store, RetireTarget { node, pool }, console::warn).await?;
    show(&plan)?;
    console::confirm("Delete these? Their workloads will start again with empty volumes.", yes).await?;
    // The administrator may have taken long to answer.
    if !yes {
        plan.check_unchanged(&agents, console::warn).await?;
    }
    plan.carry_out(&agents.client, &*store).await?;
    console::say("Retired. No storage was touched: if it comes back, `cistern orphans` lists it.")
}

fn show(plan: &RetirePlan) -> Result<()> {
    let named = |kind: &str, namespace: Option<String>, name: String| {
        [kind.into(), format!("{}/{name}", namespace.unwrap_or_default()), String::new()]
    };
    let claims = plan.retirement.claims.iter().map(|claim| named("claim", claim.namespace(), claim.name_any()));
    let pods = plan.retirement.pods.iter().map(|pod| named("pod", pod.namespace(), pod.name_any()));
    let records = plan.retirement.records.iter().map(|record| {
        ["record".into(), record.id().to_string(), plan.why_lost(record.id()).unwrap_or_default().into()]
    });
    let legs =
        plan.retirement.legs.iter().map(|record| ["leg".into(), record.id().to_string(), "its volume stays".into()]);
    console::table(["DELETES", "NAME", "NOTE"], claims.chain(pods).chain(records).chain(legs))
}
