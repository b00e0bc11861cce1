//! Keeps each grant in step with what the two sides agree on, and drops that of a claim which has gone.

use std::{sync::Arc, time::Duration};

use kube::{Api, ResourceExt, core::PartialObjectMeta, runtime::watcher};

use super::{error::Result, provision::tenants::Tenants};
use crate::{
    kube::{
        crds::policies::VolumeReference,
        events::{Notice, about_claim},
        informer::inform,
        pods,
    },
    model::{
        error::ModelError,
        grant::{Grant, Right},
        id::RecordKey,
        record::Record,
    },
    store::{Store, cache::Change, reconcile::reconcile_queue},
    work::{clock, queue::Queue, tasks::Tasks},
};

const WIDTH: usize = 4;
const RESYNC: Duration = Duration::from_mins(5);
/// Allows for clocks that differ, and for a mount that was being made.
const EVICTION_MARGIN_SECONDS: i64 = 5;

#[derive(Clone)]
pub struct GrantKeeper {
    store: Arc<dyn Store>,
    queue: Queue<RecordKey>,
}

impl GrantKeeper {
    pub fn start(tasks: &Tasks, tenants: Tenants, store: Arc<dyn Store>) -> Self {
        let (references, written) =
            (Api::<PartialObjectMeta<VolumeReference>>::all(tenants.client().clone()), store.clone());
        let keeper = Self {
            store,
            queue: reconcile_queue(tasks, WIDTH, move |key| keep(tenants.clone(), written.clone(), key)),
        };
        let woken = keeper.clone();
        inform(tasks, references, watcher::Config::default(), move |seen, _| {
            woken.wake(|grant| Some(&grant.claim.namespace) == seen.namespace.as_ref());
        });
        let (woken, mut changes) = (keeper.clone(), keeper.store.cache().follow_all());
        tasks.background(async move {
            let mut resync = tokio::time::interval(RESYNC);
            loop {
                tokio::select! {
                    _ = resync.tick() => woken.wake(|_| true),
                    Some(Change { before, after }) = changes.recv() => {
                        let earlier = before.map_or(0, |before| before.grants().len());
                        if let Some(record) = after.filter(|after| after.grants().len() > earlier) {
                            woken.queue.push(record.key().clone());
                        }
                    }
                }
            }
        });
        keeper
    }

    pub fn wake(&self, concerned: impl Fn(&Grant) -> bool) {
        for record in self.store.cache().select(|record| record.grants().iter().any(&concerned)) {
            self.queue.push(record.key().clone());
        }
    }
}

async fn keep(tenants: Tenants, store: Arc<dyn Store>, key: RecordKey) -> Result<()> {
    let Some(mut record) = store.get(&key).await? else { return Ok(()) };
    let mut outcome = Ok(());
    for grant in record.grants().to_vec() {
        let Some(right) = due(&tenants, &record, &grant).await? else {
            record = store.update(&record.with(|record| record.let_go(Some(&grant.claim.uid)))).await?;
            continue;
        };
        let mut now = Grant { right, ..grant.clone() };
        if right != grant.right {
            now.evict_until =
                (right < grant.right).then(|| clock::now() + EVICTION_MARGIN_SECONDS).or(grant.evict_until);
            // First, so that a pod which replaces an evicted one is refused.
            record = store.update(&with_grant(&record, &now)).await?;
            notice(&now).post(tenants.client()).await;
        }
        if let Some(until) = now.evict_until {
            match evict(&tenants, &now, until).await {
                Ok(()) => record = store.update(&with_grant(&record, &Grant { evict_until: None, ..now })).await?,
                waiting => outcome = outcome.and(waiting),
            }
        }
    }
    outcome
}

/// `None` if nothing is left to hold the grant. Once the owner's claim has gone, its offer stands.
async fn due(tenants: &Tenants, record: &Record, grant: &Grant) -> Result<Option<Right>> {
    if tenants.claims.get(&grant.claim).await?.is_none() {
        return Ok(tenants.claims.volume(&grant.volume_name).await?.map(|_| Right::Withdrawn));
    }
    if !tenants.has_reference(&grant.claim.namespace, &grant.from).await? {
        return Ok(Some(Right::Withdrawn));
    }
    let offer = tenants.offer(&grant.from, &grant.claim.namespace).await?.filter(|(id, _)| id == record.id());
    Ok(Some(offer.map_or(grant.right, |(_, right)| right)))
}

fn with_grant(record: &Record, grant: &Grant) -> Record {
    record.with(|record| {
        record.edit_volume(|volume| {
            volume.grants.iter_mut().filter(|old| old.claim == grant.claim).for_each(|old| old.clone_from(grant))
        });
    })
}

async fn evict(tenants: &Tenants, grant: &Grant, until: i64) -> Result<()> {
    let mut pods = pods::with_claim(tenants.client(), &grant.claim.namespace, &grant.claim.name).await?;
    pods.retain(|pod| {
        pods::may_have_mounts(pod) && pod.creation_timestamp().is_none_or(|made| made.0.as_second() <= until)
    });
    let mut outcome = Ok(());
    for pod in &pods {
        outcome = outcome.and(pods::expel(tenants.client(), pod).await);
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
