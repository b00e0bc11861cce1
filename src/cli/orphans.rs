//! `cistern orphans`.

use anyhow::{Result, bail};

use super::{args::commands::OrphansArgs, cluster::ClusterArgs, console};
use crate::{
    admin::{
        agents::Agents,
        orphans::{Deletion, Removed, find_orphans},
    },
    kube::orphans::Orphan,
    model::record::placement::Storage,
};

pub async fn run(cluster: &ClusterArgs, args: OrphansArgs) -> Result<()> {
    let (client, store) = cluster.connect_to_installation().await?;
    let agents = Agents { client, timeout: args.asking.timeout };
    let search = agents.search().await?;
    let mut found = find_orphans(&agents.client, &*store, &search).await?;
    if let Some(id) = args.ids.iter().find(|id| !found.iter().any(|orphan| orphan.id() == *id)) {
        console::warn(&search.gaps());
        bail!("{id} is not an orphan");
    }
    found.retain(|orphan| args.ids.is_empty() || args.ids.contains(orphan.id()));
    if found.is_empty() {
        console::say("No orphans were found.")?;
    } else {
        console::table(["ID", "PROBLEM", "PLACE", "CLAIM", "SIZE", "NOTE"], found.iter().map(row))?;
    }
    console::warn(&search.absences());
    console::warn(&search.reports.iter().flat_map(|(node, report)| report.describe_damage(node)).collect::<Vec<_>>());
    let mut problems = search.gaps();
    if args.delete {
        let deletion = Deletion::plan(found, !args.ids.is_empty());
        problems.extend(deletion.refusals());
        let (doomed, spared) = (deletion.doomed.len(), deletion.spared.len());
        if doomed > 0 {
            console::confirm(&format!("Destroy {doomed} of these and their data, and leave {spared}?"), args.yes)
                .await?;
            problems.extend(deletion.carry_out(&agents, &*store, &search, print_removal).await?);
        }
    }
    console::fail_on(&problems)
}

fn row(orphan: &Orphan) -> [String; 6] {
    let record = &orphan.record;
    let place = match &record.placement.storage {
        Storage::Local { .. } => format!("{}/{}", record.placement.node, orphan.record.pool().unwrap_or_default()),
        Storage::Nfs(directory) => directory.source(),
    };
    let claim = record.identity.claim.as_ref().map_or_else(|| "-".into(), ToString::to_string);
    [
        orphan.id().to_string(),
        orphan.problem.name().into(),
        place,
        claim,
        orphan.record.size().to_string(),
        orphan.advice().into(),
    ]
}

fn print_removal(removed: Removed<'_>) -> Result<()> {
    match removed {
        Removed::Storage(id) => console::say(format_args!("deleted {id}")),
        Removed::RetiredRecord(id) => console::say(format_args!("dropped the retired record of {id}")),
    }
}
