//! Sources that a promoted mirror has replaced. Their agents refuse to mount them. The controller evicts the pods that
//! still have one, as after a partition, and gives the source back once nothing stands in its place.

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::ResourceExt;

use super::{Mirrors, promote::reads};
use crate::{
    controller::error::Result,
    kube::{
        claims::{Claim, Claims, bound_claim},
        events::{Notice, about_claim},
        lease::Leadership,
        pods,
    },
    model::{
        annotations::Annotations,
        claim::ClaimName,
        id::VolumeId,
        intake::{DIVERGE_FROM, Role},
        record::Record,
    },
    store::{Selection, cache::Change, reconcile::reconcile_queue},
    work::tasks::Tasks,
};

/// No watch says when a claim is annotated or a pod starts.
const INTERVAL: Duration = Duration::from_secs(10);
const WIDTH: usize = 4;

/// What has become of a claim whose promotion has begun.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replacement {
    /// It takes the last changes, or is being reestablished and still has its own data.
    Undecided,
    Promoted,
    /// It has been deleted, or is an ordinary mirror again.
    Withdrawn,
}

impl Mirrors {
    pub(super) fn start_watching_replaced(self: Arc<Self>, tasks: &Tasks, leadership: Leadership) {
        let (mut changes, mut ticks) = (self.store.cache().follow_all(), tokio::time::interval(INTERVAL));
        let queue = reconcile_queue(tasks, WIDTH, move |id| self.clone().review(id));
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

    pub(super) async fn replacement(&self, name: &ClaimName) -> Result<Replacement> {
        let claims = Claims(self.tenants.client().clone());
        let Some(claim) = claims.named(&name.namespace, &name.name).await?.filter(|claim| !claim.terminating) else {
            return Ok(Replacement::Withdrawn);
        };
        let id = claims.bound_handle(&claim).await?.as_deref().and_then(VolumeId::parse);
        let Some(id) = id else { return Ok(Replacement::Undecided) };
        let Some(record) = self.store.find(&id).await? else { return Ok(Replacement::Undecided) };
        let was_reopened = record.intake().is_some_and(|intake| intake.reopened_at.is_some());
        Ok(if record.mirror().is_none() || record.passes().has_role(Role::Last) {
            Replacement::Promoted
        } else if record.passes().has_role(Role::Fenced) || was_reopened && !record.passes().is_synced() {
            Replacement::Undecided
        } else {
            Replacement::Withdrawn
        })
    }

    async fn review(self: Arc<Self>, id: VolumeId) -> Result<()> {
        let seen = self.store.cache().find(&id);
        let Some(first) = seen.as_ref().and_then(|source| source.replaced_by().first()) else { return Ok(()) };
        let _turn = self.lock(&first.namespace).await?;
        let Some(mut source) = self.store.find(&id).await?.filter(Record::is_usable) else { return Ok(()) };
        let claims = Claims(self.tenants.client().clone());
        let claim = match claims.volume(&source.identity.volume_name).await?.as_ref().and_then(bound_claim) {
            Some(reference) => claims.get(&reference).await?,
            None => None,
        };
        let (mut remaining, mut promoted) = (Vec::new(), None);
        for name in source.replaced_by().iter().filter(|name| !diverges(claim.as_ref(), &name.name)) {
            match self.replacement(name).await? {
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
                self.call_off(&mut mirror).await?;
            }
        }
        self.change(&mut source, |source| source.edit_volume(|volume| volume.replaced_by = remaining)).await?;
        match claim.zip(promoted) {
            Some((claim, promoted)) => self.evict_pods(&claim, &promoted).await,
            None => Ok(()),
        }
    }

    /// A pod that is still pending waits for a mount that it will not get, and its successor would do the same.
    async fn evict_pods(&self, claim: &Claim, promoted: &ClaimName) -> Result<()> {
        let (client, reference) = (self.tenants.client(), &claim.reference);
        let mut outcome = Ok(());
        for pod in pods::with_claim(client, &reference.namespace, &reference.name).await? {
            let is_running = pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running");
            if is_running {
                let message =
                    format!("pod {} is being evicted, since claim {promoted} has replaced this one", pod.name_any());
                Notice::warning(about_claim(reference.clone()), "Replaced", message).post(client).await;
                outcome = outcome.and(pods::expel(client, &pod).await);
            }
        }
        Ok(outcome?)
    }
}

/// Whether the source's claim asks to stay in use beside the claim named `promoted`.
pub fn diverges(source: Option<&Claim>, promoted: &str) -> bool {
    source.and_then(|claim| Annotations::lone(&claim.annotations, DIVERGE_FROM)).map(str::trim) == Some(promoted)
}
