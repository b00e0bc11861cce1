//! Reconciles SharedVolumes and ClusterSharedVolumes: storage, a server, a sync, and a claim in each namespace that
//! has a pod.
//!
//! Runs in the controller that holds the lease. A volume is given only storage that is proven to be its own, and data
//! is destroyed only when its volume is deleted while the definition stays.

mod consumer_pods;
mod consumers;
mod credentials;
mod external;
mod finalizer;
mod identity;
pub mod index;
mod managed;
mod removal;
mod sync_reports;
mod syncing;

use std::sync::Arc;

use kube::api::DynamicObject;

use self::{
    consumers::Consumers, external::ExternalStorage, identity::Owners, index::VolumeIndex, managed::ManagedStorage,
    removal::Removal, syncing::Syncs,
};
use super::{cluster::Cluster, config::ShareConfig, job::Job};
use crate::{
    controller::{
        error::{ControllerError, Result},
        provision::Provisioner,
    },
    kube::{
        crds::shared_volume_status::{Phase, Status},
        error::ApiError,
        lease::Leadership,
        object::Object,
        shared_volume::SharedVolume,
    },
    metrics::Metrics,
    model::{
        error::ModelError,
        failure::{Failure, Reason},
        share_key::ShareKey,
    },
    store::Store,
    work::{
        queue::{Queue, Requeue},
        tasks::Tasks,
    },
};

pub struct SharedVolumes {
    cluster: Cluster,
    pub index: Arc<VolumeIndex>,
    owners: Owners,
    managed: ManagedStorage,
    external: ExternalStorage,
    syncs: Syncs,
    consumers: Consumers,
}

impl SharedVolumes {
    pub fn new(
        cluster: &Cluster,
        config: &Arc<ShareConfig>,
        store: Arc<dyn Store>,
        provisioner: Arc<Provisioner>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            cluster: cluster.clone(),
            index: Arc::new(VolumeIndex::new(cluster.client.clone(), metrics)),
            owners: Owners::new(cluster.clone()),
            managed: ManagedStorage { cluster: cluster.clone(), config: config.clone() },
            external: ExternalStorage { cluster: cluster.clone(), config: config.clone(), store, provisioner },
            syncs: Syncs::new(cluster.clone(), config.clone()),
            consumers: Consumers::new(cluster.clone(), config.consumers),
        }
    }

    /// Starts to watch shared volumes, the pods that mount them, and their syncs.
    pub fn follow(&self, tasks: &Tasks, queue: &Queue<Job>, lease: Leadership) {
        self.index.follow(tasks, queue);
        self.consumers.follow(tasks, &self.index, queue);
        self.syncs.follow(tasks, queue, lease);
    }

    /// Reconciles every volume that asks for `key`. At most one of them is given its storage.
    pub async fn reconcile(&self, key: &ShareKey) -> Result<Requeue> {
        let owner = self.owners.owner_of(key).map(|owner| owner.name);
        let volumes = self.index.read(key, owner.as_ref()).await?;
        let mut outcome = Ok(Requeue::No);
        for (object, found) in &volumes {
            outcome = first_unfinished(outcome, Box::pin(self.reconcile_volume(object, found)).await);
        }
        let asking: Vec<_> = volumes.iter().map(|(_, found)| &found.metadata).collect();
        first_unfinished(outcome, self.removal().handle_leftovers(&self.owners, key, &asking).await)
    }

    async fn reconcile_volume(&self, object: &Object<DynamicObject>, found: &DynamicObject) -> Result<Requeue> {
        let volume = SharedVolume::parse(found)?;
        let mut status = volume.status.clone();
        status.observed_generation = volume.metadata.generation;
        let outcome = match self.owners.identify(&volume).await {
            Err(ControllerError::Model(ModelError::Waiting(_))) if volume.is_terminating() => {
                finalizer::remove(object, &volume.metadata).await?;
                return Ok(Requeue::No);
            }
            Err(waiting @ ControllerError::Model(ModelError::Waiting(_))) => {
                status.phase = Phase::Pending;
                Err(waiting)
            }
            Err(error) => Err(error),
            Ok(key) if key != volume.key => {
                // The new annotation queues the work for that key.
                finalizer::add(object, &volume.metadata, &key).await?;
                return Ok(Requeue::No);
            }
            Ok(key) => {
                self.owners.remember(&volume);
                // Access is withdrawn first, so that no other failure can delay it.
                let withdrawn = self.consumers.withdraw_access(&volume).await;
                if volume.is_terminating() {
                    let removed = self.removal().remove(&volume).await;
                    if matches!(removed, Ok(Requeue::No)) {
                        finalizer::remove(object, &volume.metadata).await?;
                        return removed;
                    }
                    removed
                } else {
                    finalizer::add(object, &volume.metadata, &key).await?;
                    first_unfinished(Box::pin(self.provide(&volume, &mut status)).await, withdrawn)
                }
            }
        };
        if let Some(error) = reportable(&outcome) {
            let phase = match error.reason() {
                _ if volume.is_terminating() => Phase::Terminating,
                Reason::Busy | Reason::Unavailable => status.phase,
                _ => Phase::Error,
            };
            status.enter(phase, Some(error.to_string()));
        }
        if status != volume.status {
            object.patch_status(&volume.metadata, &status).await?;
        }
        outcome
    }

    /// Gives the volume its storage, server, sync and claims, and notes in `status` how far they are.
    async fn provide(&self, volume: &SharedVolume, status: &mut Status) -> Result<Requeue> {
        let volumes = self.cluster.volumes_of(&volume.key).await?;
        let (destination, is_served) = match volume.spec.external() {
            Some((server, path)) => (Box::pin(self.external.provide(volume, server, path, status)).await?, true),
            None => match self.managed.provide(volume, &volumes, status).await? {
                Some(provided) => provided,
                None => return Ok(Requeue::WithBackoff),
            },
        };
        status.note_server(is_served);
        let marked = self.owners.mark_storage(volume, &volumes).await;
        // Until the volume is served, its data may not be safe from the deletion of its claim.
        let synced = if is_served {
            Box::pin(self.syncs.reconcile(volume, &volumes, &destination, status)).await
        } else {
            Ok(())
        };
        if let Some(error) = reportable(&synced) {
            status.note_sync_failure(&error.to_string());
        }
        if !is_served {
            let (namespace, name) = (&self.cluster.namespace, volume.key.name());
            let message = format!("waiting for claim {namespace}/{name} and pod {namespace}/{name}-0");
            status.enter(Phase::Pending, Some(message));
        } else if volume.spec.source.is_some() && status.last_sync_revision.is_none() {
            status.enter(Phase::Preparing, Some("waiting for the first sync to succeed".into()));
        } else {
            status.enter(Phase::Ready, None);
        }
        let may_grow = is_served && volume.spec.external().is_none();
        let grown = if may_grow { self.managed.grow(&volume.key, destination.size).await } else { Ok(()) };
        let destination = (status.phase == Phase::Ready).then_some(destination);
        let consumed = self.consumers.reconcile(volume, &volumes, destination).await;
        // None of these failures says anything about the data, so none changes the phase or delays the other steps.
        first_unfinished(consumed, synced.and(grown).and(marked)).map_err(|error| match error {
            ControllerError::Api(ApiError::Conflict(_) | ApiError::Failed { .. })
            | ControllerError::Model(ModelError::Waiting(_)) => error,
            other => ModelError::Waiting(format!("this to be put right: {other}")).into(),
        })
    }

    fn removal(&self) -> Removal<'_> {
        let Self { cluster, managed, external, syncs, consumers, .. } = self;
        Removal { cluster, managed, external, syncs, consumers }
    }
}

/// Combines the outcomes of two steps that have both run: the first that failed or asked for a requeue counts.
fn first_unfinished(first: Result<Requeue>, second: Result<impl Into<Requeue>>) -> Result<Requeue> {
    match first {
        Ok(Requeue::No) => second.map(Into::into),
        unfinished => unfinished,
    }
}

/// Returns the failure that the status should show. A lost conditional write is routine, and is only retried.
fn reportable<T>(outcome: &Result<T>) -> Option<&ControllerError> {
    outcome.as_ref().err().filter(|error| !error.is_conflict())
}
