//! `cistern orphans`.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use super::{
    args::{ClusterArgs, commands::OrphansArgs},
    console,
};
use crate::{
    admin::agents::{Agents, Search},
    kube::{
        orphans::{self, Fate, Orphan, Problem},
        owners::Owners,
    },
    model::{
        agent_request::AgentRequest,
        record::{Record, desired::State, placement::Storage},
    },
    store::{Selection, Store},
};

pub async fn run(cluster: &ClusterArgs, args: OrphansArgs) -> Result<()> {
    let (client, store) = cluster.connect_to_installation().await?;
    let agents = Agents { client, patience: args.asking.timeout };
    let search = agents.search().await?;
    let mut found = find(&agents, &*store, &search).await?;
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
    let mut problems = search.gaps();
    if args.delete {
        let named = !args.ids.is_empty();
        let may_go = |orphan: &Orphan| orphan.fate() == Fate::Deletable || named && orphan.fate() == Fate::OnlyByName;
        let (doomed, spared): (Vec<Orphan>, Vec<Orphan>) = found.into_iter().partition(may_go);
        problems
            .extend(spared.iter().filter(|_| named).map(|orphan| format!("{} is {}", orphan.id(), orphan.advice())));
        if !doomed.is_empty() {
            let question = format!("Destroy {} of these and their data, and leave {}?", doomed.len(), spared.len());
            console::confirm(&question, args.yes).await?;
            // The answer may have taken long.
            let mut still = find(&agents, &*store, &search).await?;
            still.retain(|orphan| may_go(orphan) && doomed.iter().any(|agreed| agreed.id() == orphan.id()));
            problems.extend(delete(&agents, &*store, &search, &still).await?);
            // Several agents can have listed one directory.
            let directories: Vec<_> = still.iter().map(Orphan::id).filter(|id| !id.is_local()).collect();
            agents.look_again(&search, &directories).await?;
        }
    }
    console::fail_on(&problems)
}

async fn find(agents: &Agents, store: &dyn Store, search: &Search) -> Result<Vec<Orphan>> {
    let records = store.list(Selection::All).await?;
    Ok(orphans::find(&records, &search.reports, &Owners::read(&agents.client).await?))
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

/// Returns what could not be deleted. Either way it is an agent that removes the storage, unless a pod has it.
async fn delete(agents: &Agents, store: &dyn Store, search: &Search, orphans: &[Orphan]) -> Result<Vec<String>> {
    let (mut requests, mut problems) = (BTreeMap::<&str, AgentRequest>::new(), Vec::new());
    for Orphan { record, problem, owner, .. } in orphans {
        let id = record.id();
        if *problem != Problem::NoOwner {
            let request = requests.entry(&record.placement.node).or_default();
            if owner.is_foreign() { &mut request.remove_foreign } else { &mut request.remove }.push(id.clone());
        } else if search.is_published(id) {
            problems.push(format!("{id} was not removed: a pod has it"));
        } else if search.down.contains(&record.placement.node) && record.id().is_local() {
            problems.push(format!("{id} was not removed: its node is not ready; see `cistern retire-node`"));
        } else if record.desired.state == State::Retired {
            store.remove(record).await?;
            console::say(format_args!("dropped the retired record of {id}"))?;
        } else {
            store.update(&record.with(Record::doom)).await?;
            match await_removal(agents, store, record).await? {
                None => console::say(format_args!("deleted {id}"))?,
                Some(obstacle) => problems.push(format!("{id} is not removed yet: {obstacle}")),
            }
        }
    }
    for (node, request) in requests {
        let asked = [request.remove.clone(), request.remove_foreign.clone()].concat();
        let Some(report) = agents.ask(node, AgentRequest { exports: search.exports.clone(), ..request }).await? else {
            problems.push(format!("the agent on node {node} has not finished; run this again to see what is left"));
            continue;
        };
        for id in asked {
            if report.sweep.removed.contains(&id) {
                console::say(format_args!("deleted {id}"))?;
            } else {
                let reason = report.sweep.problems.iter().find(|problem| problem.starts_with(&id.to_string()));
                problems.push(
                    reason.cloned().unwrap_or_else(|| format!("{id} was not removed; run this again to see why")),
                );
            }
        }
    }
    Ok(problems)
}

/// Returns what stands in the way, if anything does.
async fn await_removal(agents: &Agents, store: &dyn Store, doomed: &Record) -> Result<Option<String>> {
    let deadline = tokio::time::Instant::now() + agents.patience;
    while let Some(record) = store.find(doomed.id()).await? {
        if record.status.obstacle.is_some() || tokio::time::Instant::now() >= deadline {
            return Ok(Some(
                record
                    .status
                    .obstacle
                    .map(String::from)
                    .unwrap_or_else(|| format!("it waits for node {}", record.placement.node)),
            ));
        }
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    }
    Ok(None)
}
