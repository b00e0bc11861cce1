//! The leak guard: every volume made for a claim ends up either taken over by a PersistentVolume, or removed.
//!
//! The guard only marks records, and releases claims. Every controller replica runs it; conditional writes keep the
//! replicas from disagreeing.

mod verdict;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::core::v1::PersistentVolume;

use super::error::Result;
use crate::{
    kube::{
        claims::{Claim, Claims},
        events::{Notice, about_claim},
        shared_watch::SharedWatch,
    },
    model::{
        claim::ClaimRef,
        id::RecordKey,
        record::{Record, desired::State},
    },
    store::{
        Store,
        cache::{Change, Index},
        reconcile::reconcile_queue,
    },
    work::{
        clock,
        queue::{Queue, Requeue},
        tasks::{Tasks, locked},
    },
};

const CONCURRENCY: usize = 16;
const RESYNC: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub struct LeakGuard {
    claims: Claims,
    store: Arc<dyn Store>,
}

/// The few records that are still Provisional, so that an event need not search all of them.
#[derive(Clone)]
struct Undecided {
    records: Arc<Mutex<HashMap<RecordKey, Arc<Record>>>>,
    queue: Queue<RecordKey>,
}

impl Undecided {
    fn wake(&self, concerned: impl Fn(&Record) -> bool) {
        for record in locked(&self.records).values().filter(|record| concerned(record)) {
            self.queue.push(record.key().clone());
        }
    }
}

impl LeakGuard {
    /// Starts the guard, woken by the two watches, by changes to records, and every minute.
    pub fn start(
        tasks: &Tasks,
        claims: Claims,
        store: Arc<dyn Store>,
        claim_watch: &mut SharedWatch<Arc<Claim>>,
        volume_watch: &mut SharedWatch<PersistentVolume>,
    ) {
        let guard = Self { claims, store: store.clone() };
        let decider = guard.clone();
        let queue = reconcile_queue(tasks, CONCURRENCY, move |key| decider.clone().decide(key));
        let undecided = Undecided { records: Arc::default(), queue };
        let settled = reconcile_queue(tasks, CONCURRENCY, move |claim| guard.clone().release(claim));
        tasks.background(follow_records(store, undecided.clone()));

        let woken = undecided.clone();
        claim_watch.subscribe(move |seen, claim| {
            let is_seen =
                |claim: &ClaimRef| claim.name == seen.name && Some(&claim.namespace) == seen.namespace.as_ref();
            woken.wake(|record| record.identity.claim.as_ref().is_some_and(is_seen));
            if let Some(claim) = claim.filter(|claim| claim.is_guarded() && claim.is_settled()) {
                settled.push(claim.reference.clone());
            }
        });
        let woken = undecided.clone();
        volume_watch.subscribe(move |seen, _| woken.wake(|record| record.identity.volume_name == seen.name));
        tasks.background(async move {
            loop {
                tokio::time::sleep(RESYNC).await;
                undecided.wake(|_| true);
            }
        });
    }

    /// Makes a Provisional record Kept or Doomed, if its claim and PersistentVolume allow a verdict.
    ///
    /// The order of the reads matters: the record's revision first, then the claim, then the PersistentVolume. A volume
    /// can be staged only once it is Kept, so if Doomed lands on that revision, no pod has ever mounted the volume.
    async fn decide(self, key: RecordKey) -> Result<()> {
        let Some(record) = self.store.cache().get(&key) else { return Ok(()) };
        let (State::Provisional, Some(reference)) = (record.desired.state, &record.identity.claim) else {
            return Ok(());
        };
        let mut claim = self.claims.get(reference).await?;
        let handle = self.claims.handle_of(&record.identity.volume_name).await?;
        if handle.is_none() && claim.as_ref().is_some_and(|claim| claim.bound_to.is_some()) {
            // Claim and PersistentVolume may both have been deleted between the two reads.
            claim = self.claims.get(reference).await?;
        }
        let state = match verdict::judge(&record, claim.as_ref(), handle.as_deref()) {
            State::Provisional if verdict::is_given_up(&record, claim.as_ref(), clock::now()) => State::Doomed,
            state => state,
        };
        if state != State::Provisional {
            let decided = record.with(|record| {
                record.desired.state = state;
                record.desired.doomed_as_unused = state == State::Doomed;
            });
            self.store.update(&decided).await?;
            tracing::info!(volume = %record.id(), claim = %reference, "now {state:?}");
            if state == State::Doomed && claim.is_some() {
                let message = format!(
                    "volume {} on node {} never reached a pod, and is being removed",
                    record.id(),
                    record.placement.node
                );
                Notice::normal(about_claim(reference.clone()), "UnusedVolumeRemoved", message)
                    .post(self.claims.client())
                    .await;
            }
        }
        Ok(())
    }

    /// Removes the guard's finalizer from a claim that is bound or terminating, once none of its records is
    /// Provisional. Never waits for a node: from then on, the records alone finish the job.
    async fn release(self, reference: ClaimRef) -> Result<Requeue> {
        let Some(claim) = self.claims.get(&reference).await?.filter(|claim| claim.is_guarded() && claim.is_settled())
        else {
            return Ok(Requeue::No);
        };
        // The cache will do. A record that it lacks is like one that a call is just writing, and is judged without its claim.
        let is_undecided = |record: &Arc<Record>| {
            record.desired.state == State::Provisional && record.identity.claim.as_ref() == Some(&reference)
        };
        if self.store.cache().indexed(Index::namesakes(&reference)).iter().any(is_undecided) {
            // `decide` is about to deal with the record.
            return Ok(Requeue::WithBackoff);
        }
        self.claims.release(&claim).await?;
        Ok(Requeue::No)
    }
}

async fn follow_records(store: Arc<dyn Store>, undecided: Undecided) {
    let mut changes = store.cache().follow_all();
    while let Some(Change { before, after }) = changes.recv().await {
        let mut records = locked(&undecided.records);
        let known = before.and_then(|before| records.remove(before.key()));
        if let Some(record) = after.filter(|record| record.desired.state == State::Provisional) {
            // The agent's progress changes no verdict that is still open.
            if known.is_none_or(|known| known.id() != record.id()) {
                undecided.queue.push(record.key().clone());
            }
            records.insert(record.key().clone(), record);
        }
    }
}
