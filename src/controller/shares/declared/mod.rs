//! SharedVolume and ClusterSharedVolume: storage, a server, a sync, and a claim in each namespace that has a pod.

pub mod consumers;
pub mod definition;
mod external;
mod identity;
mod managed;
mod removal;
pub mod seen;
mod status;
pub mod summary;
mod syncing;
pub mod volume;

use k8s_openapi::api::core::v1::PersistentVolume;
use serde::Deserialize;
use serde_json::{Value, json};

use self::{
    identity::DATA_CLAIM,
    status::{Phase, Status},
    volume::SharedVolume,
};
use super::{
    Shares,
    key::Key,
    object::{Object, is_terminating, list_of, resource_of},
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::error::ApiError,
    model::{
        error::ModelError,
        failure::{Failure, Reason},
    },
};

const FINALIZER: &str = "cistern.dev/shared-volume";

impl Shares {
    /// Several volumes can ask for one key, and at most one of them is given its storage.
    pub(super) async fn keep_declared(&self, key: &Key) -> Result<()> {
        let (volumes, mut outcome) = (self.read_declared(key).await?, Ok(()));
        for (object, found) in &volumes {
            outcome = outcome.and(Box::pin(self.keep_volume(object, found)).await);
        }
        outcome.and(self.keep_leftovers(key, &volumes).await)
    }

    async fn keep_volume(&self, object: &Object, found: &Value) -> Result<()> {
        let volume = SharedVolume::parse(found)?;
        let before = Status::deserialize(&found["status"]).unwrap_or_default();
        let mut status = before.clone();
        status.observed_generation = found["metadata"]["generation"].as_i64();
        let outcome = match self.identify(&volume, found).await {
            Err(ControllerError::Model(ModelError::Waiting(_))) if is_terminating(found) => {
                return release(object, found).await;
            }
            Err(waiting @ ControllerError::Model(ModelError::Waiting(_))) => {
                status.phase = Phase::Pending;
                Err(waiting)
            }
            Err(error) => Err(error),
            // The annotation wakes the work for that key.
            Ok(key) if key != volume.key => return hold(object, found, &key).await,
            Ok(key) => {
                self.seen.note_served(&volume);
                // First, so that no other trouble can hold it up.
                let withdrawn = self.withdraw_access(&volume).await;
                if is_terminating(found) {
                    match self.remove_declared(&volume, found).await {
                        Ok(()) => return release(object, found).await,
                        waiting => waiting,
                    }
                } else {
                    hold(object, found, &key).await?;
                    Box::pin(self.provide(&volume, &mut status)).await.and(withdrawn)
                }
            }
        };
        match &outcome {
            Ok(()) | Err(ControllerError::Api(ApiError::Conflict(_))) => {}
            Err(error) if is_terminating(found) => status.enter(Phase::Terminating, Some(error.to_string())),
            Err(error) if matches!(error.reason(), Reason::Busy | Reason::Unavailable) => {
                status.enter(status.phase, Some(error.to_string()));
            }
            Err(error) => status.enter(Phase::Error, Some(error.to_string())),
        }
        if status != before {
            object.patch_status(found, json!(status)).await?;
        }
        outcome
    }

    async fn provide(&self, volume: &SharedVolume, status: &mut Status) -> Result<()> {
        let volumes = self.volumes_of(&volume.key).await?;
        let (destination, is_served) = match volume.spec.external() {
            Some((server, path)) => (Box::pin(self.provide_external(volume, server, path, status)).await?, true),
            None => self.provide_managed(volume, &volumes, status).await?,
        };
        status.note_server(is_served);
        let marked = self.mark_storage(volume, &volumes).await;
        // Until it is served, the data may not be safe from the deletion of its claim.
        let synced = if is_served { self.keep_syncing(volume, &volumes, &destination, status).await } else { Ok(()) };
        match &synced {
            Ok(()) | Err(ControllerError::Api(ApiError::Conflict(_))) => {}
            Err(error) => status.note_sync_failure(&error.to_string()),
        }
        if !is_served {
            let (namespace, name) = (&self.namespace, volume.key.name());
            status.enter(
                Phase::Pending,
                Some(format!("waiting for claim {namespace}/{name} and pod {namespace}/{name}-0")),
            );
        } else if volume.spec.source.is_some() && status.last_sync_revision.is_none() {
            status.enter(Phase::Preparing, Some("waiting for the first sync to succeed".into()));
        } else {
            status.enter(Phase::Ready, None);
        }
        let may_grow = is_served && volume.spec.external().is_none();
        let grown = if may_grow { self.grow_managed(&volume.key, destination.size).await } else { Ok(()) };
        let destination = (status.phase == Phase::Ready).then_some(destination);
        let consumed = self.keep_consumers(volume, &volumes, destination).await;
        // None of these says anything about the data, so none changes the phase or holds up the others.
        consumed.and(synced).and(grown).and(marked).map_err(|error| match error {
            ControllerError::Api(ApiError::Conflict(_))
            | ControllerError::Model(ModelError::Waiting(_))
            | ControllerError::Api(ApiError::Failed { .. }) => error,
            other => ModelError::Waiting(format!("this to be put right: {other}")).into(),
        })
    }

    /// Only an administrator can label a PersistentVolume, so the share's storage and claims are found by these.
    async fn volumes_of(&self, key: &Key) -> Result<Vec<Value>> {
        list_of(&self.client, &resource_of::<PersistentVolume>(), key).await
    }
}

fn finalizers_of(found: &Value) -> Vec<String> {
    Vec::deserialize(&found["metadata"]["finalizers"]).unwrap_or_default()
}

fn has_finalizer(found: &Value) -> bool {
    finalizers_of(found).iter().any(|finalizer| finalizer == FINALIZER)
}

/// Gives the volume its finalizer and the name of its storage in one write, so that no backup has only the first.
async fn hold(object: &Object, found: &Value, key: &Key) -> Result<()> {
    let is_held = has_finalizer(found) || is_terminating(found);
    if !is_held || found["metadata"]["annotations"][DATA_CLAIM] != key.name() {
        let mut finalizers = finalizers_of(found);
        finalizers.extend((!is_held).then(|| FINALIZER.into()));
        object
            .patch(found, json!({"metadata": {"finalizers": finalizers, "annotations": {DATA_CLAIM: key.name()}}}))
            .await?;
    }
    Ok(())
}

async fn release(object: &Object, found: &Value) -> Result<()> {
    if has_finalizer(found) {
        let mut finalizers = finalizers_of(found);
        finalizers.retain(|finalizer| finalizer != FINALIZER);
        object.patch(found, json!({"metadata": {"finalizers": finalizers}})).await?;
    }
    Ok(())
}
