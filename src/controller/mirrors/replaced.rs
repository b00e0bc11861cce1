//! Reconciles the sources that a promoted mirror has replaced, which their agents refuse to mount. Evicts the pods that
//! still mount such a source, as after a partition, and gives the source back once nothing stands in its place.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::ResourceExt;

use super::{
    locks::{NamespaceLocks, requeue_if_locked},
    records::{reads, update_record},
    replacement::{Replacement, diverges, replacement},
    round::cancel_promotion,
};
use crate::{
    controller::error::Result,
    kube::{
        claims::{Claim, Claims, bound_claim},
        error::ApiError,
        events::{Notice, about_claim},
        lease::Leadership,
        pods,
    },
    model::{claim::ClaimName, id::VolumeId, record::Record},
    store::{Selection, Store, cache::Change, reconcile::reconcile_queue},
    work::tasks::Tasks,
};

/// Replaced sources are polled, since no watch here says when a claim is annotated or a pod starts.
const INTERVAL: Duration = Duration::from_secs(10);
const CONCURRENCY: usize = 4;

pub struct ReplacedSources {
    pub store: Arc<dyn Store>,
    pub claims: Claims,
    pub locks: Arc<NamespaceLocks>,
}

impl ReplacedSources {
    pub fn start(self, tasks: &Tasks, leadership: Leadership) {
        let (mut changes, mut ticks) = (self.store.cache().follow_all(), tokio::time::interval(INTERVAL));
        let sources = Arc::new(self);
        let queue = reconcile_queue(tasks, CONCURRENCY, move |id| {
            let sources = sources.clone();
            async move { requeue_if_locked(sources.reconcile(id).await) }
        });
        tasks.background(async move {
            let mut replaced: HashMap<VolumeId, Vec<ClaimName>> = HashMap::new();
            loop {
                let changed_claim = tokio::select! {
                    Some(Change { before, after }) = changes.recv() => {
                        if let Some(record) = &before {
                            replaced.remove(record.id());
                        }
                        if let Some(record) = after.as_ref().filter(|record| !record.replaced_by().is_empty()) {
                            replaced.insert(record.id().clone(), record.replaced_by().to_vec());
                        }
                        let Some(claim) = after.or(before).and_then(|record| record.identity.claim.clone()) else { continue };
                        Some(ClaimName::from(claim))
                    }
                    _ = ticks.tick() => None,
                };
                for (id, claims) in replaced.iter().filter(|_| leadership.is_held()) {
                    if changed_claim.as_ref().is_none_or(|changed| claims.contains(changed)) {
                        queue.push(id.clone());
                    }
                }
            }
        });
    }

    async fn reconcile(&self, id: VolumeId) -> Result<()> {
        let seen = self.store.cache().find(&id);
        let Some(first) = seen.as_ref().and_then(|source| source.replaced_by().first()) else { return Ok(()) };
        let _lock = self.locks.acquire(&first.namespace).await?;
        let Some(mut source) = self.store.find(&id).await?.filter(Record::is_usable) else { return Ok(()) };
        let claim = match self.claims.volume(&source.identity.volume_name).await?.as_ref().and_then(bound_claim) {
            Some(reference) => self.claims.get(&reference).await?,
            None => None,
        };
        let (mut remaining, mut promoted) = (Vec::new(), None);
        for name in source.replaced_by().iter().filter(|name| !diverges(claim.as_ref(), &name.name)) {
            match replacement(&*self.store, &self.claims, name).await? {
                // The source has been reestablished, and overwritten.
                _ if source.passes().is_synced() => continue,
                Replacement::Withdrawn => continue,
                Replacement::Promoted => promoted = Some(name.clone()),
                Replacement::Undecided => {}
            }
            remaining.push(name.clone());
        }
        if remaining.is_empty() {
            for mut mirror in self.store.list(Selection::Volumes).await?.into_iter().filter(|it| reads(it, &source)) {
                cancel_promotion(&*self.store, &mut mirror).await?;
            }
        }
        update_record(&*self.store, &mut source, |source| source.edit_volume(|volume| volume.replaced_by = remaining))
            .await?;
        if let Some((claim, promoted)) = claim.zip(promoted) {
            self.evict_pods(&claim, &promoted).await?;
        }
        Ok(())
    }

    /// Deletes the running pods of a replaced claim. A pending pod stays: it waits for a mount that it will not get,
    /// and its successor would do the same.
    async fn evict_pods(&self, claim: &Claim, promoted: &ClaimName) -> Result<(), ApiError> {
        let (client, reference) = (self.claims.client(), &claim.reference);
        let mut outcome = Ok(());
        for pod in pods::with_claim(client, &reference.namespace, &reference.name).await? {
            if pods::is_running(&pod) {
                let message =
                    format!("pod {} is being evicted, since claim {promoted} has replaced this one", pod.name_any());
                Notice::warning(about_claim(reference.clone()), "Replaced", message).post(client).await;
                outcome = outcome.and(pods::expel(client, &pod).await);
            }
        }
        outcome
    }
}
