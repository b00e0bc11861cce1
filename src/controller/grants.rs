//! Keeps each grant in step with what its two namespaces agree on, and drops the grant of a claim that has gone. Every
//! replica runs it.
//!
//! A lower right is written before any pod is evicted, so that a replacement pod is held to that right.

use std::{sync::Arc, time::Duration};

use kube::{Api, Client, ResourceExt, core::PartialObjectMeta, runtime::watcher};

use super::{
    error::Result,
    provision::consent::{has_reference, offer},
};
use crate::{
    kube::{
        claim_index::ClaimIndex,
        claims::Claims,
        crds::policies::VolumeReference,
        events::{Notice, about_claim},
        informer::inform,
        pods,
    },
    model::{
        claim::ClaimName,
        error::ModelError,
        grant::{Grant, Right},
        id::RecordKey,
        record::Record,
    },
    store::{
        Store,
        cache::{Change, Index},
        reconcile::reconcile_queue,
    },
    work::{clock, queue::Queue, tasks::Tasks},
};

const CONCURRENCY: usize = 4;
const RESYNC: Duration = Duration::from_mins(5);
/// Allows for clocks that differ, and for a mount that was being made.
const EVICTION_MARGIN_SECONDS: i64 = 5;

/// Queues the records that have grants.
#[derive(Clone)]
struct Waker {
    store: Arc<dyn Store>,
    queue: Queue<RecordKey>,
}

impl Waker {
    fn wake(&self, concerned: impl Fn(&Grant) -> bool) {
        let granted = self.store.cache().indexed(Index::WithGrants);
        for record in granted.iter().filter(|record| record.grants().iter().any(&concerned)) {
            self.queue.push(record.key().clone());
        }
    }
}

pub fn start(tasks: &Tasks, claims: Claims, store: Arc<dyn Store>, index: &ClaimIndex) {
    let references = Api::<PartialObjectMeta<VolumeReference>>::all(claims.client().clone());
    let written = store.clone();
    let queue = reconcile_queue(tasks, CONCURRENCY, move |key| reconcile(claims.clone(), written.clone(), key));
    let waker = Waker { store, queue };

    let woken = waker.clone();
    inform(tasks, references, watcher::Config::default(), move |seen, _| {
        woken.wake(|grant| Some(&grant.claim.namespace) == seen.namespace.as_ref());
    });
    let mut changes = waker.store.cache().follow_all();
    let mut edits = index.follow_edits();
    tasks.background(async move {
        let mut resync = tokio::time::interval(RESYNC);
        loop {
            tokio::select! {
                _ = resync.tick() => waker.wake(|_| true),
                Some(ClaimName { namespace, name }) = edits.recv() => waker.wake(|grant| {
                    grant.claim.namespace == namespace && grant.claim.name == name || grant.from.name == name
                }),
                Some(Change { before, after }) = changes.recv() => {
                    let earlier = before.map_or(0, |before| before.grants().len());
                    if let Some(record) = after.filter(|after| after.grants().len() > earlier) {
                        waker.queue.push(record.key().clone());
                    }
                }
            }
        }
    });
}

async fn reconcile(claims: Claims, store: Arc<dyn Store>, key: RecordKey) -> Result<()> {
    let Some(mut record) = store.get(&key).await? else { return Ok(()) };
    let mut outcome = Ok(());
    for grant in record.grants().to_vec() {
        let Some(right) = agreed_right(&claims, &record, &grant).await? else {
            record = store.update(&record.with(|record| record.let_go(Some(&grant.claim.uid)))).await?;
            continue;
        };
        let mut now = Grant { right, ..grant.clone() };
        if right != grant.right {
            now.evict_until =
                (right < grant.right).then(|| clock::now() + EVICTION_MARGIN_SECONDS).or(grant.evict_until);
            // The right is written before the eviction, so that a pod which replaces an evicted one is refused.
            record = store.update(&with_grant(&record, &now)).await?;
            notice(&now).post(claims.client()).await;
        }
        if let Some(until) = now.evict_until {
            match evict(claims.client(), &now, until).await {
                Ok(()) => record = store.update(&with_grant(&record, &Grant { evict_until: None, ..now })).await?,
                waiting => outcome = outcome.and(waiting),
            }
        }
    }
    outcome
}

/// Returns the right that the grant should have, or `None` once both its claim and its PersistentVolume are gone. If
/// the owner's claim has gone, its last offer stands.
async fn agreed_right(claims: &Claims, record: &Record, grant: &Grant) -> Result<Option<Right>> {
    if claims.get(&grant.claim).await?.is_none() {
        return Ok(claims.volume(&grant.volume_name).await?.map(|_| Right::Withdrawn));
    }
    if !has_reference(claims.client(), &grant.claim.namespace, &grant.from).await? {
        return Ok(Some(Right::Withdrawn));
    }
    let offer = offer(claims, &grant.from, &grant.claim.namespace).await?.filter(|(id, _)| id == record.id());
    Ok(Some(offer.map_or(grant.right, |(_, right)| right)))
}

fn with_grant(record: &Record, grant: &Grant) -> Record {
    record.with(|record| {
        record.edit_volume(|volume| {
            for old in volume.grants.iter_mut().filter(|old| old.claim == grant.claim) {
                old.clone_from(grant);
            }
        });
    })
}

/// Deletes the pods of the grant's claim that were created by `until`. Fails with `Waiting` while any is left.
async fn evict(client: &Client, grant: &Grant, until: i64) -> Result<()> {
    let mut pods = pods::with_claim(client, &grant.claim.namespace, &grant.claim.name).await?;
    pods.retain(|pod| {
        pods::may_have_mounts(pod) && pod.creation_timestamp().is_none_or(|made| made.0.as_second() <= until)
    });
    let mut outcome = Ok(());
    for pod in &pods {
        outcome = outcome.and(pods::expel(client, pod).await);
    }
    outcome?;
    if pods.is_empty() {
        Ok(())
    } else {
        Err(ModelError::Waiting(format!("the pods of claim {} to end", grant.claim)).into())
    }
}

fn notice(Grant { claim, from, right, .. }: &Grant) -> Notice {
    let about = about_claim(claim.clone());
    match right {
        Right::Withdrawn => {
            let message = format!(
                "it needs shareToNamespace on claim {from}, and a VolumeReference to that claim; its pods are deleted"
            );
            Notice::warning(about, "ShareWithdrawn", message)
        }
        Right::ReadOnly => {
            Notice::normal(about, "ShareChanged", format!("claim {from} now shares its volume read-only"))
        }
        Right::ReadWrite => {
            Notice::normal(about, "ShareChanged", format!("claim {from} now shares its volume for writing"))
        }
    }
}
