//! The leak guard: every volume made for a claim ends up either taken over by a PersistentVolume, or removed.
//! It only marks records. Every replica runs it; conditional writes keep them from disagreeing.

mod verdict;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Api, runtime::watcher};

use super::{
    error::{ControllerError, Result},
    grants::GrantKeeper,
    provision::tenants::Tenants,
    tenure::TenureKeeper,
};
use crate::{
    kube::{
        claim_index::ClaimIndex,
        claims::{Claim, Claims},
        error::ApiError,
        events::{Notice, about_claim},
        informer::inform,
    },
    model::{
        claim::ClaimRef,
        id::RecordKey,
        record::{Record, desired::State},
    },
    store::{Selection, Store, cache::Change, reconcile::reconcile_queue},
    work::{
        queue::Queue,
        tasks::{Tasks, locked},
    },
};

const WIDTH: usize = 16;
const RESYNC: Duration = Duration::from_mins(1);

#[derive(Clone)]
pub struct LeakGuard {
    claims: Claims,
    store: Arc<dyn Store>,
    index: ClaimIndex,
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
    pub fn new(tenants: Tenants, store: Arc<dyn Store>) -> Self {
        Self { claims: tenants.claims, store, index: tenants.index }
    }

    pub fn tenants(&self) -> Tenants {
        Tenants { claims: self.claims.clone(), index: self.index.clone() }
    }

    pub fn start(&self, tasks: &Tasks) {
        let (decider, releaser) = (self.clone(), self.clone());
        let queue = reconcile_queue(tasks, WIDTH, move |key| decider.clone().decide(key));
        let undecided = Undecided { records: Arc::default(), queue };
        let settled = reconcile_queue(tasks, WIDTH, move |claim| releaser.clone().release(claim));
        tasks.background(follow_records(self.store.clone(), undecided.clone()));

        let grants = GrantKeeper::start(tasks, self.tenants(), self.store.clone());
        let (client, woken, index) = (&self.claims.0, undecided.clone(), self.index.clone());
        inform(
            tasks,
            Api::<PersistentVolumeClaim>::all(client.clone()),
            watcher::Config::default(),
            move |seen, claim| {
                let is_seen =
                    |claim: &ClaimRef| claim.name == seen.name && Some(&claim.namespace) == seen.namespace.as_ref();
                woken.wake(|record| record.identity.claim.as_ref().is_some_and(is_seen));
                let claim = claim.map(Claim::from).map(Arc::new);
                if let Some(claim) = claim.as_ref().filter(|claim| claim.is_guarded() && claim.is_settled()) {
                    settled.push(claim.reference.clone());
                }
                let before = index.set(seen.namespace.clone().unwrap_or_default(), seen.name.clone(), claim.clone());
                if before
                    .as_ref()
                    .is_some_and(|before| claim.as_ref().is_none_or(|claim| claim.annotations != before.annotations))
                {
                    grants.wake(|grant| is_seen(&grant.claim) || grant.from.name == seen.name);
                }
            },
        );
        let (keeper, woken) = (TenureKeeper::start(tasks, self.claims.clone(), self.store.clone()), undecided.clone());
        inform(tasks, Api::<PersistentVolume>::all(client.clone()), watcher::Config::default(), move |seen, volume| {
            woken.wake(|record| record.identity.volume_name == seen.name);
            if let Some(volume) = volume {
                keeper.notice(&volume);
            }
        });
        tasks.background(async move {
            loop {
                tokio::time::sleep(RESYNC).await;
                undecided.wake(|_| true);
            }
        });
    }

    /// The order is the proof: the record's revision first, then the claim, then the PersistentVolume.
    /// A volume can be staged only once it is Kept, so if Doomed lands on that revision, no pod has ever had it.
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
        let state = verdict::judge(&record, claim.as_ref(), handle.as_deref());
        if state != State::Provisional {
            let decided = record.with(|record| {
                (record.desired.state, record.desired.doomed_as_unused) = (state, state == State::Doomed)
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
                    .post(&self.claims.0)
                    .await;
            }
        }
        Ok(())
    }

    /// It never waits for a node: once no record of the claim is Provisional, the records alone finish the job.
    async fn release(self, reference: ClaimRef) -> Result<()> {
        let Some(claim) = self.claims.get(&reference).await?.filter(|claim| claim.is_guarded() && claim.is_settled())
        else {
            return Ok(());
        };
        let records = self.store.list(Selection::Claim(&reference.uid)).await?;
        match records.iter().find(|record| record.desired.state == State::Provisional) {
            // The queue tries again shortly, by when `decide` has dealt with it.
            Some(record) => Err(ApiError::Conflict(format!("record {}", record.key())).into()),
            None => self.claims.release(&claim).await.map_err(ControllerError::from),
        }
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
