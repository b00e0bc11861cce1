//! Runs each SnapshotPolicy as ordinary VolumeSnapshots, in the replica that holds the lease. A snapshot is named after
//! the time that it was due, so a new leader repeats nothing, and makes up for one missed time.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use chrono::{DateTime, Utc};
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, PostParams},
    runtime::watcher,
};
use serde_json::json;

use super::{
    backups::retention::let_backup_go,
    error::{ControllerError, Result},
};
use crate::{
    kube::{
        api::{delete_exactly, list_all, write},
        claims::{Claims, bound_claim},
        crds::policies::SnapshotPolicy,
        error::ApiError,
        events::{Notice, about_claim},
        informer::inform,
        lease::Leadership,
        snapshots::snapshot_resource,
    },
    model::{
        claim::ClaimRef,
        error::ModelError,
        failure::{Fault, Reason},
        id::{RecordKey, VolumeId},
        record::{Record, desired::State},
    },
    store::{Store, cache::Index, reconcile::reconcile_queue},
    work::{
        clock,
        tasks::{Tasks, locked},
    },
};

/// Marks a scheduled VolumeSnapshot with its claim's UID. A user removes the label to keep that snapshot.
const LABEL: &str = "cistern.dev/scheduled-for";
/// Counts a claim's scheduled snapshots in the order in which they were made, which no change of the clock can upset.
const SEQUENCE: &str = "cistern.dev/sequence";
/// How long the snapshot controller may take to first look at a snapshot.
const UNSEEN_SECONDS: i64 = 60;
/// The length of the time that ends a scheduled snapshot's name.
const TIME_BYTES: usize = "20260101-000000".len();
const TICK: Duration = Duration::from_secs(1);
const CONCURRENCY: usize = 4;

pub struct Schedules {
    client: Client,
    store: Arc<dyn Store>,
    policies: Mutex<HashMap<String, SnapshotPolicy>>,
}

fn last_due(policy: &SnapshotPolicy) -> Result<DateTime<Utc>, ModelError> {
    let now = DateTime::from_timestamp(clock::now(), 0).unwrap_or_default();
    policy
        .parse_schedule()?
        .find_previous_occurrence(&now, true)
        .map_err(|error| ModelError::invalid("schedule", error))
}

/// When the oldest of the snapshots that the policy keeps was due, if none was missed. In Unix seconds.
fn kept_since(policy: &SnapshotPolicy) -> Result<i64, ModelError> {
    let (schedule, mut due) = (policy.parse_schedule()?, last_due(policy)?);
    for _ in 1..policy.spec.keep {
        due = schedule.find_previous_occurrence(&due, false).map_err(|error| ModelError::invalid("schedule", error))?;
    }
    Ok(due.timestamp())
}

impl Schedules {
    pub fn start(tasks: &Tasks, client: Client, store: Arc<dyn Store>, leadership: Leadership) {
        let schedules = Arc::new(Self { client: client.clone(), store, policies: Mutex::default() });
        let (worker, follower) = (schedules.clone(), schedules.clone());
        let queue = reconcile_queue(tasks, CONCURRENCY, move |key| worker.clone().reconcile(key));
        inform(tasks, Api::<SnapshotPolicy>::all(client), watcher::Config::default(), move |seen, policy| {
            let mut policies = locked(&follower.policies);
            match policy {
                Some(policy) => policies.insert(seen.name.clone(), policy),
                None => policies.remove(&seen.name),
            };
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
                        for record in schedules.store.cache().select(follows) {
                            queue.push(record.key().clone());
                        }
                    }
                    done.insert(name.clone(), due);
                }
            }
        });
    }

    async fn reconcile(self: Arc<Self>, key: RecordKey) -> Result<()> {
        let Some(record) = self.store.cache().get(&key).filter(|record| record.desired.state == State::Kept) else {
            return Ok(());
        };
        let policy = record
            .identity
            .settings
            .snapshot_policy
            .as_ref()
            .and_then(|name| locked(&self.policies).get(name).cloned());
        let claims = Claims::new(self.client.clone());
        let (Some(policy), Some(volume)) = (policy, claims.volume(&record.identity.volume_name).await?) else {
            return Ok(());
        };
        let Some(claim) = bound_claim(&volume) else { return Ok(()) };
        if claims.get(&claim).await?.is_none_or(|claim| claim.terminating) {
            return Ok(());
        }
        let made_at = volume.creation_timestamp().map_or(0, |time| time.0.as_second());
        let outcome = self.take_and_prune(&policy, &claim, record.id(), made_at).await;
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

    /// Whether one of these snapshots is a backup that is still on its way. Another would only wait behind it.
    fn is_uploading(&self, volume: &VolumeId, snapshots: &[DynamicObject]) -> bool {
        let copies = self.store.cache().indexed(Index::CopiesOf(volume));
        let is_listed = |name: &str| snapshots.iter().filter_map(ResourceExt::uid).any(|uid| name.ends_with(&uid));
        copies.iter().any(|copy| copy.is_upload_due() && is_listed(&copy.identity.volume_name))
    }

    /// Creates the snapshot that is due, unless the volume was made later, and deletes those beyond the policy's
    /// `keep`.
    async fn take_and_prune(
        &self,
        policy: &SnapshotPolicy,
        claim: &ClaimRef,
        volume: &VolumeId,
        made_at: i64,
    ) -> Result<()> {
        let (resource, due) = (snapshot_resource(), last_due(policy)?);
        let api = Api::<DynamicObject>::namespaced_with(self.client.clone(), &claim.namespace, &resource);
        let mut snapshots = list_all("VolumeSnapshots", &api, Some(format!("{LABEL}={}", claim.uid))).await?;
        // The name has a part of the UID, since an earlier claim may have left snapshots and long names are truncated.
        let (stem, uid) =
            (&claim.name[..claim.name.floor_char_boundary(200)], &claim.uid[..claim.uid.floor_char_boundary(4)]);
        let name_at = |time: DateTime<Utc>| {
            format!("{}-{uid}-{}", stem.trim_end_matches(['.', '-']), time.format("%Y%m%d-%H%M%S"))
        };
        let latest = DateTime::from_timestamp(clock::now() + clock::SKEW_SECONDS, 0).unwrap_or_default();
        let (name, latest_name) = (name_at(due), name_at(latest));
        let is_taken = snapshots.iter().any(|snapshot| (&name..=&latest_name).contains(&&snapshot.name_any()));
        if !is_taken
            && !self.is_uploading(volume, &snapshots)
            && !(due.timestamp()..=latest.timestamp()).contains(&made_at)
        {
            if let Some(early) = snapshots.iter().find(|snapshot| snapshot.name_any() > latest_name) {
                let message = format!(
                    "snapshot {} is dated in the future, so the clock has gone back; the schedule goes on",
                    early.name_any()
                );
                Notice::warning(about_claim(claim.clone()), "ClockWentBack", message).post(&self.client).await;
            }
            let source = json!({"persistentVolumeClaimName": claim.name});
            let spec = json!({"source": source, "volumeSnapshotClassName": policy.spec.volume_snapshot_class_name});
            let mut snapshot = DynamicObject::new(&name, &resource).data(json!({"spec": spec}));
            snapshot.labels_mut().insert(LABEL.into(), claim.uid.clone());
            let next = snapshots.iter().map(sequence_of).max().unwrap_or(0).saturating_add(1);
            snapshot.annotations_mut().insert(SEQUENCE.into(), next.to_string());
            match write("create VolumeSnapshot", &name, api.create(&PostParams::default(), &snapshot)).await {
                // The snapshot exists, but its label has been removed.
                Err(ApiError::Conflict(_)) => {}
                created => snapshots.push(created?),
            }
        }
        snapshots.retain(|snapshot| snapshot.metadata.deletion_timestamp.is_none());
        snapshots.sort_by_key(|snapshot| std::cmp::Reverse((sequence_of(snapshot), snapshot.name_any())));
        let ready: Vec<bool> = snapshots.iter().map(|snapshot| snapshot.data["status"]["readyToUse"] == true).collect();
        for index in surplus(&ready, policy.spec.keep) {
            let snapshot = &snapshots[index];
            let is_own = snapshot.name_any().len() == name.len()
                && snapshot.name_any().starts_with(&name[..name.len() - TIME_BYTES]);
            if !is_own || let_backup_go(&self.client, snapshot, kept_since(policy)?).await? {
                delete_exactly("VolumeSnapshot", &api, snapshot, None).await?;
            }
        }
        if let Some(problem) = snapshots
            .iter()
            .zip(&ready)
            .take_while(|(_, ready)| !**ready)
            .find_map(|(snapshot, _)| problem_of(snapshot))
        {
            let problem = format!("the snapshots of policy {} do not get ready: {problem}", policy.name_any());
            return Err(ModelError::Reported(Fault { reason: Reason::Refused, message: problem }).into());
        }
        // The oldest snapshot can go only once the newest is ready.
        if ready.first() == Some(&false) {
            Err(ModelError::Waiting(format!("snapshot {name} to be ready")).into())
        } else {
            Ok(())
        }
    }
}

fn sequence_of(snapshot: &DynamicObject) -> u64 {
    snapshot.annotations().get(SEQUENCE).and_then(|number| number.parse().ok()).unwrap_or(0)
}

/// Why a snapshot is not getting ready, unless it is just being worked on.
fn problem_of(snapshot: &DynamicObject) -> Option<String> {
    let (status, has_class) = (&snapshot.data["status"], snapshot.data["spec"]["volumeSnapshotClassName"].is_string());
    let age = snapshot.creation_timestamp().map_or(0, |time| clock::now() - time.0.as_second());
    match status["error"]["message"].as_str() {
        // The snapshot controller reports even the conflicts that it retries.
        Some(error) if error.contains("has been modified") => None,
        Some(error) if has_class => Some(error.into()),
        Some(error) => Some(format!(
            "{error}; set the policy's volumeSnapshotClassName, or make a VolumeSnapshotClass the default"
        )),
        None => (status.is_null() && age > UNSEEN_SECONDS)
            .then(|| "nothing acts on them; see that the snapshot controller runs".into()),
    }
}

/// Returns the indices of the snapshots to delete, given whether each is ready, newest first. A failed snapshot never
/// pushes out a good one, and a slow one is left alone until a later one is ready.
fn surplus(ready: &[bool], keep: usize) -> impl Iterator<Item = usize> {
    const MAX_UNFINISHED: usize = 3;
    (0..ready.len()).filter(move |&index| {
        let newer_ready = ready[..index].iter().filter(|ready| **ready).count();
        if ready[index] { newer_ready >= keep } else { newer_ready > 0 || index >= MAX_UNFINISHED }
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
