//! Frees the PersistentVolume of a volume that has gained replicas from its first node, so that its pods can fail over.
//!
//! A node affinity cannot be edited, so the PersistentVolume is deleted and made again. Meanwhile a ConfigMap holds it,
//! and any controller can finish the job. The record could not, since agents may write that.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume};
use kube::{Api, Client};
use serde_json::json;

use crate::{
    controller::error::Result,
    kube::{
        api::{handle_of, list_each},
        error::ApiError,
        object::{Object, is_terminating},
        persistent_volume::{advance_withdrawal, other_node, save_again},
    },
    model::{id::VolumeId, record::Record},
    store::{Store, reconcile::reconcile_queue},
    work::{queue::Requeue, tasks::Tasks},
};

const KEY: &str = "persistentVolume";
/// To retain it, to delete it, to take off its finalizers, and to see that it has gone.
const WITHDRAWAL_STEPS: usize = 4;

pub struct Unpinner {
    pub client: Client,
    pub namespace: String,
    pub store: Arc<dyn Store>,
}

/// Waits for a second leg, since a pod from before the replicas may still have the first.
fn is_due(record: &Record) -> bool {
    record.replication().is_some_and(|replication| replication.is_pinned && replication.members.current().count() > 1)
}

impl Unpinner {
    pub fn start(self, tasks: &Tasks) {
        let (mut changes, this) = (self.store.cache().follow_all(), Arc::new(self));
        let queue = reconcile_queue(tasks, 1, move |id| this.clone().unpin(id));
        tasks.background(async move {
            while let Some(change) = changes.recv().await {
                // After a restart the job may be half done, however many legs are current by then.
                let is_pinned = |record: &Record| record.replication().is_some_and(|it| it.is_pinned);
                let is_new =
                    |record: &Record| change.before.as_deref().is_none_or(|before| is_due(before) != is_due(record));
                if let Some(record) = change.after.as_deref().filter(|record| is_pinned(record) && is_new(record)) {
                    queue.push(record.id().clone());
                }
            }
        });
    }

    async fn unpin(self: Arc<Self>, id: VolumeId) -> Result<Requeue> {
        let Some(record) = self.store.find(&id).await? else { return Ok(Requeue::No) };
        let stash =
            Object::<ConfigMap>::namespaced(&self.client, &self.namespace, format!("cistern-unpin-{}", id.key()));
        // In this order, a PersistentVolume that another controller has just withdrawn is found in the stash.
        let pinned = self.pinned_volume(&record).await?;
        let stashed = match (stash.get().await?, pinned) {
            (Some(stashed), _) => Some(stashed),
            (None, _) if !is_due(&record) => return Ok(Requeue::No),
            (None, None) => None,
            (None, Some(volume)) => {
                let data = Some([(KEY.into(), json!(volume).to_string())].into());
                Some(stash.create(ConfigMap { data, ..ConfigMap::default() }).await?)
            }
        };
        if let Some(ConfigMap { metadata, data, .. }) = stashed {
            let text = data.and_then(|mut data| data.remove(KEY)).unwrap_or_default();
            let volume = serde_json::from_str(&text).map_err(|error| ApiError::unreadable(&stash, error))?;
            if !self.replace(&volume, &record).await? {
                return Ok(Requeue::WithBackoff);
            }
            stash.delete(&metadata).await?;
            tracing::info!(volume = %id, "its PersistentVolume is no longer pinned to a node");
        }
        self.store.amend(&id, &|record| _ = record.edit_replication(|it| it.is_pinned = false)).await?;
        Ok(Requeue::No)
    }

    /// One that somebody is deleting must not come back.
    async fn pinned_volume(&self, record: &Record) -> Result<Option<PersistentVolume>> {
        let (handle, mut found) = (record.id().to_string(), None);
        let note = |volume: PersistentVolume| {
            if handle_of(&volume) == Some(&handle)
                && other_node(&volume, record).is_some()
                && !is_terminating(&volume.metadata)
            {
                found = Some(volume);
            }
        };
        list_each("PersistentVolumes", &Api::all(self.client.clone()), None, note).await?;
        Ok(found)
    }

    /// Returns false if the old PersistentVolume is still there.
    async fn replace(&self, volume: &PersistentVolume, record: &Record) -> Result<bool> {
        for _ in 0..WITHDRAWAL_STEPS {
            if advance_withdrawal(&self.client, volume).await? {
                return match save_again(&self.client, volume, record).await {
                    Ok(()) | Err(ApiError::Conflict(_)) => Ok(true),
                    Err(error) => Err(error.into()),
                };
            }
        }
        Ok(false)
    }
}
