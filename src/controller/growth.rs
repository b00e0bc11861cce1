//! Raises the request of each claim whose filesystem has reached its `growAt`, in the replica that holds the lease.
//! Kubernetes then grows the volume as if its owner had asked.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::Client;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    error::Result,
    provision::{Provisioner, limits::check_growth},
};
use crate::{
    kube::{
        claims::{Claims, bound_claim},
        events::{Notice, about_claim},
        lease::Leadership,
        object::Object,
        quotas::bytes,
    },
    model::{
        error::ModelError,
        failure::Failure,
        id::VolumeId,
        node::{NodeView, Space},
        record::{Record, legs},
        size::Bytes,
    },
    store::reconcile::reconcile_queue,
    work::tasks::Tasks,
};

const TICK: Duration = Duration::from_secs(1);
/// How long a volume that could not grow waits for its next try.
const RETRY_INTERVAL: Duration = Duration::from_secs(30);
const CONCURRENCY: usize = 4;
const LEAST_FACTOR: f64 = 1.25;
/// How often a step that a quota refuses is halved.
const HALVINGS: u32 = 4;

#[derive(Clone)]
pub struct Growth {
    pub client: Client,
    pub provisioner: Arc<Provisioner>,
}

impl Growth {
    pub fn start(self, tasks: &Tasks, leadership: Leadership) {
        let store = self.provisioner.store.clone();
        let queue = reconcile_queue(tasks, CONCURRENCY, move |id| self.clone().reconcile(id));
        tasks.background(async move {
            let mut tried: HashMap<_, Instant> = HashMap::new();
            loop {
                sleep(TICK).await;
                tried.retain(|_, at| at.elapsed() < RETRY_INTERVAL);
                for node in store.nodes().all().iter().filter(|node| node.up && leadership.is_held()) {
                    for (id, size) in &node.report.activity.crowded {
                        let Some(record) = VolumeId::parse(id).and_then(|id| store.cache().find(&id)) else { continue };
                        tried
                            .entry((id.clone(), size.0, record.identity.settings.grow_limit.map(Bytes::signed)))
                            .or_insert_with(|| {
                                queue.push(record.id().clone());
                                Instant::now()
                            });
                    }
                }
            }
        });
    }

    async fn reconcile(self, id: VolumeId) -> Result<()> {
        let (store, nodes) = (&self.provisioner.store, self.provisioner.store.nodes().all());
        let Some(record) = store.cache().find(&id).filter(|record| record.is_usable() && !record.is_fenced()) else {
            return Ok(());
        };
        let Some((grow_at, percent)) = record.identity.settings.grow_at.zip(fill_at_present_size(&nodes, &record))
        else {
            return Ok(());
        };
        let volume = Claims::new(self.client.clone()).volume(&record.identity.volume_name).await?;
        let Some(reference) = volume.as_ref().and_then(bound_claim) else { return Ok(()) };
        let object = Object::<PersistentVolumeClaim>::namespaced(&self.client, &reference.namespace, &reference.name);
        let Some(claim) = object.get().await?.filter(|claim| claim.metadata.uid.as_ref() == Some(&reference.uid))
        else {
            return Ok(());
        };
        let requests = claim.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref()?.get("storage"));
        let requested = requests.map(bytes).unwrap_or_default();
        let raise = |size: Bytes| {
            let (grown, object, claim) = (record.with(|record| record.desired.size.required = size), &object, &claim);
            let provisioner = &self.provisioner;
            async move {
                check_growth(provisioner, &grown, size.minus(requested)).await?;
                let patch = json!({"spec": {"resources": {"requests": {"storage": size.0.to_string()}}}});
                Ok(object.patch(&claim.metadata, patch).await?)
            }
        };
        let outcome: Result<Bytes> = match (&record.status.failure, requested > record.size()) {
            (None, true) => return Ok(()),
            (Some(fault), true) => Err(ModelError::Reported(fault.clone()).into()),
            (_, false) => {
                first_accepted(sizes_to_try(&record, percent, grow_at, room_for(&nodes, &record)), raise).await
            }
        };
        let (about, size) = (about_claim(reference), record.size());
        let notice = match outcome {
            Err(error) if error.is_conflict() => return Err(error),
            Ok(grown) => {
                Notice::normal(about, "Growing", format!("it is {percent}% full, and grows from {size} to {grown}"))
            }
            Err(error) => Notice::warning(about, "CannotGrow", format!("it is at least {grow_at}% full: {error}")),
        };
        notice.post(&self.client).await;
        Ok(())
    }
}

/// Returns the first size that `raise` accepts, or else its last refusal.
async fn first_accepted<F: Future<Output = Result<()>>>(
    sizes: Result<Vec<Bytes>, ModelError>,
    raise: impl Fn(Bytes) -> F,
) -> Result<Bytes> {
    let mut outcome = Err(ModelError::Missing("a size").into());
    for size in sizes? {
        outcome = raise(size).await.map(|()| size);
        if outcome.as_ref().map_or_else(Failure::is_conflict, |_| true) {
            break;
        }
    }
    outcome
}

/// How full a crowded volume is. `None` until its filesystem has caught up with its last growth.
fn fill_at_present_size(nodes: &[NodeView], record: &Record) -> Option<u8> {
    let id = record.id().to_string();
    let mut reports = nodes.iter().filter(|node| node.up).map(|node| &node.report.activity);
    reports.find(|activity| activity.crowded.get(&id) >= Some(&record.size()))?.used.get(&id).copied()
}

/// The least room among the pools of the volume's legs.
fn room_for(nodes: &[NodeView], record: &Record) -> Space {
    let space_on = |node: &NodeView| {
        let pool = legs::storage_on(record, &node.name).allocation?.pool;
        Some(node.report.pool(pool.as_deref()).filter(|pool| pool.problem.is_none())?.space)
    };
    let holders = nodes.iter().filter(|node| record.is_on(&node.name));
    holders.map(|node| space_on(node).unwrap_or_default()).min_by_key(|space| space.available).unwrap_or_default()
}

/// The sizes to ask for, largest first. The first leaves a quarter of what is used now to spare below `grow_at`.
fn sizes_to_try(record: &Record, percent: u8, grow_at: u8, room: Space) -> Result<Vec<Bytes>, ModelError> {
    let (size, settings, unit) = (record.size(), &record.identity.settings, room.unit);
    let cannot = |problem: String| ModelError::CannotGrow { volume: record.identity.volume_name.clone(), problem };
    let allowed = settings.grow_limit.unwrap_or(Bytes::MAX).minus(size).round_down(unit);
    // The reserve grows with the volume.
    let fitting =
        room.available.times(1.0 - f64::from(settings.snapshot_reserve.unwrap_or(0)) / 100.0).round_down(unit);
    if allowed == Bytes(0) {
        return Err(cannot(format!("it has {size}, and its growLimit allows no more; raise that")));
    }
    if fitting == Bytes(0) {
        return Err(cannot("its pool has no room; add a disk, or see `cistern move`".into()));
    }
    let factor = LEAST_FACTOR * (f64::from(percent) / f64::from(grow_at)).max(1.0);
    let step = size.times(factor).minus(size).round_up(unit).min(allowed).min(fitting);
    let mut sizes: Vec<_> = (0..=HALVINGS).map(|times| size.plus(Bytes(step.0 >> times).round_up(unit))).collect();
    sizes.dedup();
    Ok(sizes)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For a volume of 32 MiB that grows at 50%.
    fn mib_to_try(percent: u8, limit: Option<u64>, reserve: Option<u8>, room: u64) -> Result<Vec<u64>, String> {
        let record = Record::example().with(|record| {
            record.identity.settings.grow_limit = limit.map(Bytes::mib);
            record.identity.settings.snapshot_reserve = reserve;
        });
        let sizes = sizes_to_try(&record, percent, 50, Space::new(Bytes::mib(room), Bytes::mib(4)));
        Ok(sizes.map_err(|error| error.to_string())?.into_iter().map(|size| size.0 >> 20).collect())
    }

    #[test]
    fn a_step_suits_the_fill_and_stays_within_the_limit_and_the_room() {
        assert_eq!(mib_to_try(50, None, None, 999), Ok(vec![40, 36]));
        assert_eq!(mib_to_try(100, None, None, 999), Ok(vec![80, 56, 44, 40, 36]));
        assert_eq!(mib_to_try(100, Some(42), None, 999), Ok(vec![40, 36]));
        assert_eq!(mib_to_try(100, None, Some(50), 8), Ok(vec![36]));
        assert!(mib_to_try(60, Some(35), None, 999).unwrap_err().contains("growLimit"));
        assert!(mib_to_try(60, None, None, 3).unwrap_err().contains("no room"));
    }
}
