//! `cistern orphans`: finds storage that has no record and records that have no owner, and deletes them on request.
//!
//! Only an agent removes storage, and only what is still a deletable orphan after the administrator has agreed.

use std::{collections::BTreeMap, time::Duration};

use kube::Client;
use tokio::time::{Instant, sleep};

use super::{
    agents::{Agents, Search},
    error::{AdminError, Result},
};
use crate::{
    controller::operations::wait::POLL_INTERVAL,
    kube::{
        orphans::{
            Fate, Orphan, Problem, {self},
        },
        owners::Owners,
    },
    model::{
        agent_request::AgentRequest,
        id::VolumeId,
        record::{Record, desired::State},
    },
    store::{Selection, Store},
};

/// Compares a fresh list of the records and their owners with what the agents have reported.
pub async fn find_orphans(client: &Client, store: &dyn Store, search: &Search) -> Result<Vec<Orphan>> {
    let records = store.list(Selection::All).await?;
    Ok(orphans::find(&records, &search.reports, &Owners::read(client).await?))
}

/// Which orphans `--delete` destroys.
pub struct Deletion {
    pub doomed: Vec<Orphan>,
    pub spared: Vec<Orphan>,
    /// Whether the administrator named the orphans by their ids.
    by_id: bool,
}

#[derive(Clone, Copy)]
pub enum Removed<'a> {
    Storage(&'a VolumeId),
    RetiredRecord(&'a VolumeId),
}

impl Deletion {
    pub fn plan(orphans: Vec<Orphan>, by_id: bool) -> Self {
        let (doomed, spared) = orphans.into_iter().partition(|orphan| may_delete(orphan, by_id));
        Self { doomed, spared, by_id }
    }

    /// A line for each orphan that was named and is spared all the same.
    pub fn refusals(&self) -> impl Iterator<Item = String> {
        self.spared.iter().filter(|_| self.by_id).map(|orphan| format!("{} is {}", orphan.id(), orphan.advice()))
    }

    /// Deletes the doomed orphans, and passes each to `show` once it has gone. Returns a line for each that has not.
    pub async fn carry_out<E: From<AdminError>>(
        &self,
        agents: &Agents,
        store: &dyn Store,
        search: &Search,
        mut show: impl FnMut(Removed<'_>) -> Result<(), E>,
    ) -> Result<Vec<String>, E> {
        // The administrator may have taken long to agree, and an orphan may have found an owner meanwhile.
        let mut orphans = find_orphans(&agents.client, store, search).await?;
        orphans.retain(|orphan| {
            may_delete(orphan, self.by_id) && self.doomed.iter().any(|agreed| agreed.id() == orphan.id())
        });

        let mut problems = Vec::new();
        for Orphan { record, .. } in orphans.iter().filter(|orphan| orphan.problem == Problem::NoOwner) {
            match delete_record(store, search, record, agents.timeout).await? {
                Ok(removed) => show(removed)?,
                Err(problem) => problems.push(problem),
            }
        }
        for (node, request) in removal_requests(&orphans) {
            let asked = [request.remove.clone(), request.remove_foreign.clone()].concat();
            let Some(report) = agents.ask(node, AgentRequest { exports: search.exports.clone(), ..request }).await?
            else {
                problems.push(format!("the agent on node {node} has not finished; run this again to see what is left"));
                continue;
            };
            for id in asked {
                if report.sweep.removed.contains(&id) {
                    show(Removed::Storage(&id))?;
                } else {
                    let reason = report.sweep.problems.iter().find(|problem| problem.starts_with(&id.to_string()));
                    problems.push(
                        reason.cloned().unwrap_or_else(|| format!("{id} was not removed; run this again to see why")),
                    );
                }
            }
        }
        // Several agents can have listed one directory, and only one of them has removed it.
        let directories: Vec<_> = orphans.iter().map(Orphan::id).filter(|id| !id.is_local()).collect();
        agents.look_again(search, &directories).await?;
        Ok(problems)
    }
}

fn may_delete(orphan: &Orphan, by_id: bool) -> bool {
    orphan.fate() == Fate::Deletable || by_id && orphan.fate() == Fate::OnlyByName
}

/// The request for each node that has storage without a record.
fn removal_requests(orphans: &[Orphan]) -> BTreeMap<&str, AgentRequest> {
    let mut requests = BTreeMap::<&str, AgentRequest>::new();
    for Orphan { record, owner, .. } in orphans.iter().filter(|orphan| orphan.problem != Problem::NoOwner) {
        let request = requests.entry(&record.placement.node).or_default();
        if owner.is_foreign() { &mut request.remove_foreign } else { &mut request.remove }.push(record.id().clone());
    }
    requests
}

/// Dooms a record that has no owner, and waits for it to go. The inner error says why the record is still there.
async fn delete_record<'a>(
    store: &dyn Store,
    search: &Search,
    record: &'a Record,
    timeout: Duration,
) -> Result<Result<Removed<'a>, String>> {
    let id = record.id();
    if search.is_published(id) {
        return Ok(Err(format!("{id} was not removed: a pod has it")));
    }
    if search.down.contains(&record.placement.node) && id.is_local() {
        return Ok(Err(format!("{id} was not removed: its node is not ready; see `cistern retire-node`")));
    }
    if record.desired.state == State::Retired {
        store.remove(record).await?;
        return Ok(Ok(Removed::RetiredRecord(id)));
    }
    store.update(&record.with(Record::doom)).await?;
    Ok(match await_removal(store, id, timeout).await? {
        None => Ok(Removed::Storage(id)),
        Some(obstacle) => Err(format!("{id} is not removed yet: {obstacle}")),
    })
}

/// Waits for a doomed record to go. Returns what stands in the way, if anything does.
async fn await_removal(store: &dyn Store, id: &VolumeId, timeout: Duration) -> Result<Option<String>> {
    let deadline = Instant::now() + timeout;
    while let Some(record) = store.find(id).await? {
        if let Some(obstacle) = record.status.obstacle {
            return Ok(Some(obstacle.into()));
        }
        if Instant::now() >= deadline {
            return Ok(Some(format!("it waits for node {}", record.placement.node)));
        }
        sleep(POLL_INTERVAL).await;
    }
    Ok(None)
}
