//! The sweeper: compares this node's storage with the records, and carries out agent requests. Runs on every node.
//!
//! Every orphan is reported. One is removed only if it provably never reached a user, or if an administrator names it.

pub mod index;
pub mod inspection;
mod labels;
mod lost;
mod removal;
mod requests;
pub mod search;
mod verdict;

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use self::{
    index::OrphanIndex,
    labels::catch_up_label,
    lost::find_lost,
    removal::remove_orphan,
    requests::{close_mark, pools_with_lv},
    search::find_orphans,
    verdict::{Verdict, judge},
};
use super::{context::NodeContext, error::Result, mounter::unmount::Unmounter};
use crate::{
    model::{
        agent_request::AgentRequest,
        cluster::Owner,
        id::VolumeId,
        sweep::{SweepReport, sweep_interval},
    },
    store::reconcile::reconcile_queue,
    work::{clock, queue::Queue},
};

/// The first sweep comes this soon, since an agent that is restarted more often than it sweeps must still report.
const MAX_FIRST_SWEEP_DELAY: Duration = Duration::from_mins(5);
/// How many labels are brought up to date at once.
const LABEL_CONCURRENCY: usize = 2;

/// Since when each orphan that may be removed unasked has been seen, without a break, with no record and no PV.
struct Probation {
    since: HashMap<VolumeId, Instant>,
    grace: Duration,
}

pub struct Sweeper {
    pub cx: Arc<NodeContext>,
    pub unmounter: Arc<Unmounter>,
    pub index: Arc<OrphanIndex>,
}

impl Sweeper {
    /// Starts sweeping. An orphan that never reached a user is removed after `grace`.
    pub fn start(self: Arc<Self>, grace: Duration) {
        let cx = self.cx.clone();
        let labels = reconcile_queue(&self.cx.tasks, LABEL_CONCURRENCY, move |id| catch_up_label(cx.clone(), id));
        self.cx.tasks.clone().background(async move {
            let mut epochs = self.index.epoch.subscribe();
            let (mut requests, mut probation) = (self.cx.store.requests(), Probation { since: HashMap::new(), grace });
            // Only a sweep can rebuild a damaged record.
            let is_urgent = !self.cx.store.cache().unreadable().is_empty();
            let mut pause = if is_urgent { Duration::ZERO } else { sweep_interval(grace).min(MAX_FIRST_SWEEP_DELAY) };
            loop {
                let done = self.index.report.borrow().request.clone();
                let is_valid = |request: &AgentRequest| request.expires_at > clock::now();
                let is_new = |request: &Option<AgentRequest>| {
                    request.as_ref().is_some_and(|request| request.token != done && is_valid(request))
                };
                let swept = *self.index.swept.borrow();
                let woken = async {
                    tokio::select! {
                        _ = requests.wait_for(is_new) => {}
                        _ = epochs.wait_for(|epoch| *epoch > swept) => {}
                    }
                };
                drop(timeout(pause, woken).await);
                let epoch = *epochs.borrow();
                // A request is safe to repeat, and every sweep repeats it until it expires, so that its answer stays in
                // the report.
                let request = requests.borrow().clone().filter(is_valid).unwrap_or_default();
                let mut report = self.sweep(request, &mut probation, &labels).await;
                if report.request == done && !done.is_empty() {
                    report.removed.extend(self.index.report.borrow().removed.clone());
                }
                self.index.report.send_if_modified(|known| std::mem::replace(known, report) != *known);
                self.index.swept.send_replace(epoch);
                pause = sweep_interval(grace);
            }
        });
    }

    async fn sweep(&self, request: AgentRequest, probation: &mut Probation, labels: &Queue<VolumeId>) -> SweepReport {
        let mut report = SweepReport { request: request.token.clone(), ..SweepReport::default() };
        if let Err(error) = self.fill_in(&mut report, request, probation, labels).await {
            report.problems.push(format!("the sweep was cut short: {error}"));
        }
        for problem in &report.problems {
            tracing::warn!("{problem}");
        }
        // Another cluster's volumes, however many, must not crowd out this cluster's own.
        report
            .orphans
            .sort_by_cached_key(|orphan| (orphan.owner == Owner::LiveCluster, orphan.contents, orphan.id().clone()));
        let count = report.orphans.iter().filter(|orphan| orphan.owner != Owner::LiveCluster).count();
        report.unlisted = count.saturating_sub(SweepReport::MAX_ORPHANS);
        report.orphans.truncate(SweepReport::MAX_ORPHANS);
        if count > 0 {
            tracing::warn!(count, "some storage has no record here");
        }
        report
    }

    async fn fill_in(
        &self,
        report: &mut SweepReport,
        request: AgentRequest,
        probation: &mut Probation,
        labels: &Queue<VolumeId>,
    ) -> Result<()> {
        let earlier = std::mem::take(&mut probation.since);
        for id in &request.close {
            close_mark(&self.cx.locks, &self.cx.marks, id).await?;
        }
        report.closed.clone_from(&request.close);
        if let Some(pool) = &request.examine_pool {
            report.lost = find_lost(&*self.cx.store, &self.cx.pools, &self.cx.name, pool).await?;
        }
        let mut exports = request.exports.clone();
        for known in self.cx.history.all().await? {
            if !exports.iter().any(|export| export.source() == known.source()) {
                exports.push(known);
            }
        }
        let (found, problems) = find_orphans(&self.cx, &self.index, &exports).await;
        report.orphans = found.orphans;
        report.problems = problems;
        for id in found.behind {
            labels.push(id);
        }

        if let Some(name) = &request.locate {
            let (pools, problems) = pools_with_lv(&self.cx.pools, name).await;
            report.located = pools;
            report.problems.extend(problems);
        }

        self.remove_due(report, &request, earlier, probation).await
    }

    /// Removes the orphans that are named, or whose grace period is over. `earlier` is what was on probation after the
    /// last sweep.
    async fn remove_due(
        &self,
        report: &mut SweepReport,
        request: &AgentRequest,
        earlier: HashMap<VolumeId, Instant>,
        probation: &mut Probation,
    ) -> Result<()> {
        let mut candidates = Vec::new();
        for orphan in &report.orphans {
            match judge(orphan, request) {
                Verdict::Report => {}
                Verdict::RefuseRequest => report.problems.push(format!(
                    "{} was not removed: it is another cluster's; name it to an up-to-date `cistern`, with up-to-date CRDs",
                    orphan.id()
                )),
                verdict => candidates.push((orphan.clone(), verdict == Verdict::RemoveNow)),
            }
        }
        if candidates.is_empty() {
            return Ok(());
        }
        let in_use = self.cx.store.volumes_in_use().await?;
        for (orphan, is_named) in candidates {
            let id = orphan.id();
            // The PersistentVolume of a leg that has been given up goes on with the other legs.
            let is_spare = is_named && orphan.replication.is_some() && self.cx.store.find(id).await?.is_some();
            if in_use.contains(id) && !is_spare {
                continue;
            }
            let since = earlier.get(id).copied().unwrap_or_else(Instant::now);
            probation.since.insert(id.clone(), since);
            if is_named || since.elapsed() >= probation.grace {
                match remove_orphan(&self.cx, &self.unmounter, &orphan, is_named).await {
                    Ok(()) => {
                        report.orphans.retain(|other| other.id() != id);
                        report.removed.extend(is_named.then(|| id.clone()));
                    }
                    Err(error) => report.problems.push(format!("{id} was not removed: {error}")),
                }
            }
        }
        Ok(())
    }
}
