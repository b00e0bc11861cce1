//! `cistern recover`.

use anyhow::Result;
use kube::ResourceExt;

use super::{args::commands::RecoverArgs, cluster::ClusterArgs, console};
use crate::{
    admin::{
        agents::Agents,
        definitions::{damaged_definitions, restore_definitions},
        recover::{Options, Summary, recover, restored_records::remove_records_without_status},
    },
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
    restore_definitions(&client, &damaged).await?;
    let incomplete = remove_records_without_status(&client, args.dry_run).await?;
    for key in &incomplete {
        console::say(format_args!("{key}: record removed, since it was restored without its status"))?;
    }
    if args.dry_run && !incomplete.is_empty() {
        return console::say("Nothing was changed. The agents can report that storage only once these have gone.");
    }

    let store = KubernetesStore::new(client.clone(), Vec::new(), None);
    let agents = Agents { client, timeout: args.asking.timeout };
    let options = Options { from_clusters: args.from_cluster, dry_run: args.dry_run };
    let Summary { recovered, left, search } = recover(&agents, &*store, options, |step| console::say(step)).await?;
    for left in &left {
        console::say(format_args!("left as it is: {left}"))?;
    }
    console::say(format_args!("{recovered} {}.", if args.dry_run { "would be recovered" } else { "recovered" }))?;
    console::warn(&search.absences());
    console::fail_on(&search.gaps())
}
