//! The agent's sweep: it reports strays, and removes those that provably never reached a user or that an
//! administrator names.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use crate::{
    host::{error::IoContext, zero},
    model::{
        cluster::Owner,
        error::ModelError,
        id::VolumeId,
        record::Storage,
        size::Bytes,
        sweep::{Contents, Errand, Findings, Stray, sweep_interval},
    },
    node::{
        Node,
        error::{NodeError, Result},
        marks::{Mark, MarkState},
    },
    storage::{
        nfs::directory,
        stack::{
            DeviceStack, {self},
        },
    },
    store::reconcile::reconcile_queue,
    work::{clock, queue::Queue, tasks::blocking},
};

/// An agent that is restarted more often than it sweeps must still report.
const LATEST_FIRST_SWEEP: Duration = Duration::from_mins(5);
/// How many labels are brought up to date at once.
const STAMPING_WIDTH: usize = 2;

/// Since when each stray that may go unasked has been seen, without a break, with no record and no PV.
struct Probation {
    since: HashMap<VolumeId, Instant>,
    grace: Duration,
}

impl Node {
    pub(super) fn start_sweeping(self: &Arc<Self>, grace: Duration) {
        let node = self.clone();
        let labels = reconcile_queue(&self.tasks, STAMPING_WIDTH, move |id| node.clone().catch_up_label(id));
        let node = self.clone();
        self.tasks.background(async move {
            let mut epochs = node.searches.epoch.subscribe();
            let (mut errands, mut probation) = (node.store.errands(), Probation { since: HashMap::new(), grace });
            let mut pause = sweep_interval(grace).min(LATEST_FIRST_SWEEP);
            loop {
                let done = node.findings.borrow().errand.clone();
                let is_valid = |errand: &Errand| errand.expires_at > clock::now();
                let is_new = |errand: &Option<Errand>| {
                    errand.as_ref().is_some_and(|errand| errand.token != done && is_valid(errand))
                };
                let swept = *node.searches.swept.borrow();
                let woken = async {
                    tokio::select! {
                        _ = errands.wait_for(is_new) => {}
                        _ = epochs.wait_for(|epoch| *epoch > swept) => {}
                    }
                };
                drop(timeout(pause, woken).await);
                let epoch = *epochs.borrow();
                // An errand can be repeated, and is for as long as it stands, so that its answer stands too.
                let errand = errands.borrow().clone().filter(is_valid).unwrap_or_default();
                let mut findings = node.sweep(errand, &mut probation, &labels).await;
                if findings.errand == done && !done.is_empty() {
                    findings.removed.extend(node.findings.borrow().removed.clone());
                }
                node.findings.send_if_modified(|known| std::mem::replace(known, findings) != *known);
                node.searches.swept.send_replace(epoch);
                pause = sweep_interval(grace);
            }
        });
    }

    async fn sweep(self: &Arc<Self>, errand: Errand, probation: &mut Probation, labels: &Queue<VolumeId>) -> Findings {
        let mut findings = Findings { errand: errand.token.clone(), ..Findings::default() };
        if let Err(error) = self.fill_in(&mut findings, errand, probation, labels).await {
            findings.problems.push(format!("the sweep was cut short: {error}"));
        }
        for problem in &findings.problems {
            tracing::warn!("{problem}");
        }
        // A neighbour's volumes, however many, must not crowd out this cluster's own.
        findings
            .strays
            .sort_by_cached_key(|stray| (stray.owner == Owner::LiveCluster, stray.contents, stray.id().clone()));
        let count = findings.strays.iter().filter(|stray| stray.owner != Owner::LiveCluster).count();
        findings.unlisted = count.saturating_sub(Findings::MAX_STRAYS);
        findings.strays.truncate(Findings::MAX_STRAYS);
        if count > 0 {
            tracing::warn!(count, "some storage has no record here");
        }
        findings
    }

    async fn fill_in(
        self: &Arc<Self>,
        findings: &mut Findings,
        errand: Errand,
        probation: &mut Probation,
        labels: &Queue<VolumeId>,
    ) -> Result<()> {
        let earlier = std::mem::take(&mut probation.since);
        for id in &errand.close {
            self.close_mark(id).await?;
        }
        findings.closed = errand.close;
        if let Some(pool) = &errand.examine_pool {
            findings.lost = self.find_lost(pool).await?;
        }
        let mut exports = errand.exports;
        for known in self.history.all().await? {
            if !exports.iter().any(|export| export.source() == known.source()) {
                exports.push(known);
            }
        }
        let (found, problems) = self.find_strays(&exports).await;
        (findings.strays, findings.problems) = (found.strays, problems);
        found.behind.into_iter().for_each(|id| labels.push(id));

        if let Some(name) = &errand.locate {
            let (pools, problems) = self.pools_with_lv(name).await;
            findings.located = pools;
            findings.problems.extend(problems);
        }

        // The `orphans --delete` of 0.1.0 cannot tell clusters apart, and asks for all that it sees.
        let is_named = |stray: &Stray| {
            errand.remove_foreign.contains(stray.id())
                || errand.remove.contains(stray.id()) && !stray.owner.is_foreign()
        };
        for stray in findings.strays.iter().filter(|stray| errand.remove.contains(stray.id()) && !is_named(stray)) {
            findings.problems.push(format!(
                "{} was not removed: it is another cluster's; name it to an up-to-date `cistern`, with up-to-date CRDs",
                stray.id()
            ));
        }
        let mut candidates = findings.strays.clone();
        candidates.retain(|stray| is_named(stray) || stray.never_reached_a_user());
        if candidates.is_empty() {
            return Ok(());
        }
        let handles = self.store.handles_in_use().await?;
        for stray in candidates.iter().filter(|stray| !handles.contains(&stray.id().to_string())) {
            let since = earlier.get(stray.id()).copied().unwrap_or_else(Instant::now);
            probation.since.insert(stray.id().clone(), since);
            if is_named(stray) || since.elapsed() >= probation.grace {
                match self.remove_stray(stray, is_named(stray)).await {
                    Ok(()) => {
                        findings.strays.retain(|other| other.id() != stray.id());
                        findings.removed.extend(is_named(stray).then(|| stray.id().clone()));
                    }
                    Err(error) => findings.problems.push(format!("{} was not removed: {error}", stray.id())),
                }
            }
        }
        Ok(())
    }

    /// A blank mark stays, since the probe guards it and the volume would be of no use without it.
    async fn close_mark(&self, id: &VolumeId) -> Result<()> {
        let _lock = self.locks.acquire(&id.to_string()).await?;
        let mark = self.marks.read_unchecked(id).await?;
        match mark.filter(|mark| matches!(mark.state, MarkState::Filling | MarkState::Formatting)) {
            Some(mark) => self.marks.write(id, Mark { state: MarkState::Closed, ..mark }).await.map(drop),
            None => Ok(()),
        }
    }

    async fn remove_stray(self: &Arc<Self>, stray: &Stray, requested: bool) -> Result<()> {
        let (id, record) = (stray.id().clone(), stray.record(&self.name));
        let _lock = self.locks.acquire(&id.to_string()).await?;
        if let Some(record) = self.store.find(&id).await? {
            return Err(ModelError::in_use(&id, format!("it has a record, on node {}", record.spec.node)).into());
        }
        self.release_unused(&id).await?;
        match &record.spec.storage {
            Storage::Local { .. } => {
                if !requested && stray.allocation.size > Bytes(0) {
                    self.confirm_unused(stray).await?;
                }
                let pool = &self.pools.of(&record)?;
                pool.storage.remove(&id, &self.stop_at_shutdown()).await?;
                self.marks.remove(&id).await?;
                pool.refresh().await?;
            }
            Storage::Nfs(nfs) => {
                let installation = self.installation.clone();
                self.exports
                    .with_root(nfs, move |root, nfs| directory::remove(root, nfs, &id, &installation, false))
                    .await?;
            }
        }
        tracing::info!(volume = %stray.id(), name = stray.label.volume_name, requested, "removed a stray");
        Ok(())
    }

    /// The mark is read again under the lock, and a blank one must be borne out by the bytes.
    async fn confirm_unused(&self, stray: &Stray) -> Result<()> {
        let (id, nonce) = (stray.id(), &stray.label.nonce);
        let is_unused = match self.contents_of(&stray.label).await? {
            Contents::Unknown | Contents::Suspect => false,
            Contents::Unfinished => true,
            Contents::Blank => {
                let stack = DeviceStack::open(&*self.pools.of(&stray.record(&self.name))?.storage, id).await?;
                let blank = async {
                    let pin = stack.pin().await?;
                    Ok::<_, NodeError>(
                        blocking(move || zero::edges_are_blank(&pin, stack.raw().size()?).doing("read it")).await?,
                    )
                };
                let blank = blank.await;
                stack::close(id).await?;
                blank?
            }
        };
        if !is_unused {
            self.marks.write(id, Mark::new(MarkState::Closed, nonce.clone())).await?;
            return Err(ModelError::in_use(id, "it turns out to hold data").into());
        }
        Ok(())
    }
}
