//! Runs each SnapshotPolicy as ordinary VolumeSnapshots. Their names come from the time that they were due,
//! so a new leader repeats nothing, and makes up for one missed time.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use chrono::{DateTime, Utc};
use croner::Cron;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, PostParams},
    runtime::watcher,
};
use serde_json::json;

use super::error::{ControllerError, Result};
use crate::{
    kube::{
        api::{call, delete_exactly, list_all, write},
        claims::{Claims, bound_claim},
        crds::policies::SnapshotPolicy,
        error::ApiError,
        events::{Notice, about_claim},
        informer::inform,
        lease::Leadership,
    },
    model::{
        claim::ClaimRef,
        error::ModelError,
        id::RecordKey,
        record::{Record, desired::State},
    },
    store::{Store, reconcile::reconcile_queue},
    work::{
        clock,
        tasks::{Tasks, locked},
    },
};

/// Its value is the claim's UID. Take it off a snapshot to keep that one.
const LABEL: &str = "cistern.dev/scheduled-for";
const TICK: Duration = Duration::from_secs(1);
const WIDTH: usize = 4;

pub struct Schedules {
    client: Client,
    store: Arc<dyn Store>,
    policies: Mutex<HashMap<String, SnapshotPolicy>>,
}

pub fn snapshot_resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("snapshot.storage.k8s.io", "v1", "VolumeSnapshot"))
}

pub async fn check_snapshot_api(client: &Client) -> Result<()> {
    let groups = call("list", "API groups", client.list_api_groups()).await?.groups;
    if groups.iter().any(|group| group.name == snapshot_resource().group) {
        return Ok(());
    }
    Err(ModelError::invalid(
        "snapshotPolicy",
        "the cluster has no VolumeSnapshots; install the snapshot CRDs and their controller",
    )
    .into())
}

pub fn parse_schedule(policy: &SnapshotPolicy) -> Result<Cron> {
    Ok(policy
        .spec
        .schedule
        .parse()
        .map_err(|error| ModelError::invalid(format!("the schedule of SnapshotPolicy {}", policy.name_any()), error))?)
}

fn last_due(policy: &SnapshotPolicy) -> Result<DateTime<Utc>> {
    let now = DateTime::from_timestamp(clock::now(), 0).unwrap_or_default();
    Ok(parse_schedule(policy)?
        .find_previous_occurrence(&now, true)
        .map_err(|error| ModelError::invalid("schedule", error))?)
}

impl Schedules {
    pub fn start(tasks: &Tasks, client: Client, store: Arc<dyn Store>, leadership: Leadership) {
        let schedules = Arc::new(Self { client: client.clone(), store, policies: Mutex::default() });
        let (worker, follower) = (schedules.clone(), schedules.clone());
        let queue = reconcile_queue(tasks, WIDTH, move |key| worker.clone().keep(key));
        inform(tasks, Api::<SnapshotPolicy>::all(client), watcher::Config::default(), move |seen, policy| {
            let mut policies = locked(&follower.policies);
            drop(if let Some(policy) = policy {
                policies.insert(seen.name.clone(), policy)
            } else {
                policies.remove(&seen.name)
            });
        });
        tasks.background(async move {
            let mut done = HashMap::new();
            loop {
                tokio::time::sleep(TICK).await;
                let earlier = std::mem::take(&mut done);
                for (name, policy) in locked(&schedules.policies).iter().filter(|_| leadership.is_held()) {
                    let due = last_due(policy).ok();
                    if earlier.get(name) != Some(&due) {
                        let follows = |record: &Record| record.identity.settings.snapshot_policy.as_ref() == Some(name);
                        schedules
                            .store
                            .cache()
                            .select(follows)
                            .iter()
                            .for_each(|record| queue.push(record.key().clone()));
                    }
                    done.insert(name.clone(), due);
                }
            }
        });
    }

    async fn keep(self: Arc<Self>, key: RecordKey) -> Result<()> {
        let Some(record) = self.store.cache().get(&key).filter(|record| record.desired.state == State::Kept) else {
            return Ok(());
        };
        let policy = record
            .identity
            .settings
            .snapshot_policy
            .as_ref()
            .and_then(|name| locked(&self.policies).get(name).cloned());
        let claims = Claims(self.client.clone());
        let (Some(policy), Some(volume)) = (policy, claims.volume(&record.identity.volume_name).await?) else {
            return Ok(());
        };
        let Some(claim) = bound_claim(&volume) else { return Ok(()) };
        if claims.get(&claim).await?.is_none_or(|claim| claim.terminating) {
            return Ok(());
        }
        let made_at = volume.creation_timestamp().map_or(0, |time| time.0.as_second());
        let outcome = self.run(&policy, &claim, made_at).await;
        if let Err(error) = &outcome
            && !matches!(
                error,
                ControllerError::Api(ApiError::Conflict(_)) | ControllerError::Model(ModelError::Waiting(_))
            )
        {
            Notice::warning(about_claim(claim), "ScheduledSnapshotFailed", error).post(&self.client).await;
        }
        outcome
    }

    async fn run(&self, policy: &SnapshotPolicy, claim: &ClaimRef, made_at: i64) -> Result<()> {
        let (resource, due) = (snapshot_resource(), last_due(policy)?);
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), &claim.namespace, &resource);
        let mut snapshots = list_all("VolumeSnapshots", &api, Some(format!("{LABEL}={}", claim.uid))).await?;
        // A claim of the same name may have left snapshots, and long names are cut.
        let (stem, uid) =
            (&claim.name[..claim.name.floor_char_boundary(200)], &claim.uid[..claim.uid.floor_char_boundary(4)]);
        let name = format!("{}-{uid}-{}", stem.trim_end_matches(['.', '-']), due.format("%Y%m%d-%H%M%S"));
        if due.timestamp() > made_at && !snapshots.iter().any(|snapshot| snapshot.name_any() >= name) {
            let source = json!({"persistentVolumeClaimName": claim.name});
            let spec = json!({"source": source, "volumeSnapshotClassName": policy.spec.volume_snapshot_class_name});
            let mut snapshot = DynamicObject::new(&name, &resource).data(json!({"spec": spec}));
            snapshot.labels_mut().insert(LABEL.into(), claim.uid.clone());
            match write("create VolumeSnapshot", &name, api.create(&PostParams::default(), &snapshot)).await {
                // It is there, without the label.
                Err(ApiError::Conflict(_)) => {}
                created => snapshots.push(created?),
            }
        }
        snapshots.retain(|snapshot| snapshot.metadata.deletion_timestamp.is_none());
        snapshots.sort_by_key(|snapshot| std::cmp::Reverse(snapshot.name_any()));
        let ready: Vec<bool> = snapshots.iter().map(|snapshot| snapshot.data["status"]["readyToUse"] == true).collect();
        for index in surplus(&ready, policy.spec.keep) {
            delete_exactly("VolumeSnapshot", &api, &snapshots[index], None).await?;
        }
        // Only then can the oldest go.
        if ready.first() == Some(&false) {
            Err(ModelError::Waiting(format!("snapshot {name} to be ready")).into())
        } else {
            Ok(())
        }
    }
}

/// Of snapshots that are ready or not, newest first: those to delete. One that failed never pushes out one that did
/// not, and one that is slow is left alone until a later one is ready.
fn surplus(ready: &[bool], keep: usize) -> impl Iterator<Item = usize> {
    const MOST_UNFINISHED: usize = 3;
    (0..ready.len()).filter(move |&index| {
        let newer_ready = ready[..index].iter().filter(|ready| **ready).count();
        if ready[index] { newer_ready >= keep } else { newer_ready > 0 || index >= MOST_UNFINISHED }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_neither_pile_up_nor_push_out_good_snapshots() {
        let surplus =
            |pattern: &str| surplus(&pattern.chars().map(|c| c == 'r').collect::<Vec<_>>(), 2).collect::<Vec<_>>();
        assert_eq!(surplus("rrrr"), [2, 3]);
        assert_eq!(surplus("-rr"), [0; 0]);
        assert_eq!(surplus("-----rrr"), [3, 4, 7]);
        assert_eq!(surplus("r-r"), [1]);
    }
}
