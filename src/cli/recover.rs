//! `cistern recover`.

use anyhow::Result;
use futures::future::try_join_all;
use kube::ResourceExt;

use super::{
    args::{ClusterArgs, commands::RecoverArgs},
    console,
};
use crate::{
    admin::{
        agents::Agents,
        definitions::{damaged_definitions, restore_definition},
        recover::Recovery,
    },
    model::sweep::SweepReport,
    store::kubernetes::KubernetesStore,
};

pub async fn run(cluster: &ClusterArgs, args: RecoverArgs) -> Result<()> {
    let client = cluster.connect().await?;
    let damaged = damaged_definitions(&client).await?;
    for definition in &damaged {
        console::say(format_args!("{}: new definition", definition.name_any()))?;
    }
    if args.dry_run && !damaged.is_empty() {
        return console::say("Nothing was changed. The agents can report their storage only once these exist.");
    }
    try_join_all(damaged.iter().map(|definition| restore_definition(&client, definition))).await?;

    let store = KubernetesStore::new(client.clone(), Vec::new());
    let recovery =
        Recovery { agents: Agents { client, patience: args.asking.timeout }, store, from_clusters: args.from_cluster };
    let mut recovered = 0;
    // An agent lists only so many at once.
    loop {
        let search = recovery.agents.search().await?;
        let plan = recovery.plan(&search).await?;
        if !args.dry_run {
            recovery.close_marks(&plan).await?;
        }
        for step in &plan.steps {
            if !args.dry_run {
                recovery.carry_out(step).await?;
            }
            console::say(step)?;
        }
        recovered += plan.steps.len();
        let is_all = search.reports.values().all(|report| report.sweep.orphans.len() < SweepReport::MAX_ORPHANS);
        if args.dry_run || plan.steps.is_empty() || is_all {
            if !args.dry_run {
                recovery.agents.look_again(&search, &plan.ids()).await?;
            }
            for left in &plan.left {
                console::say(format_args!("left as it is: {left}"))?;
            }
            console::say(format_args!(
                "{recovered} {}.",
                if args.dry_run { "would be recovered" } else { "recovered" }
            ))?;
            console::warn(&search.absences());
            return console::fail_on(&search.gaps());
        }
    }
}
