//! Copies what becomes of each PersistentVolume into its record, where it outlasts that PersistentVolume.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::error::Result;
use crate::{
    kube::{api::handle_of, claims::Claims},
    model::{claim::Tenure, id::VolumeId, record::Record},
    store::{Store, reconcile::reconcile_queue},
    work::{queue::Queue, tasks::Tasks},
};

const WIDTH: usize = 4;

pub struct TenureKeeper {
    store: Arc<dyn Store>,
    /// The names of PersistentVolumes.
    queue: Queue<String>,
}

impl TenureKeeper {
    pub fn start(tasks: &Tasks, claims: Claims, store: Arc<dyn Store>) -> Self {
        let written = store.clone();
        Self { store, queue: reconcile_queue(tasks, WIDTH, move |name| copy(claims.clone(), written.clone(), name)) }
    }

    pub fn notice(&self, volume: &PersistentVolume) {
        let Some(id) = handle_of(volume).and_then(VolumeId::parse) else { return };
        let record = self.store.cache().get(id.key());
        if record.is_none_or(|record| record.desired.tenure != tenure_of(volume, &record)) {
            self.queue.push(volume.name_any());
        }
    }
}

pub fn is_retained(volume: &PersistentVolume) -> bool {
    volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()) == Some("Retain")
}

pub fn tenure_of(volume: &PersistentVolume, record: &Record) -> Tenure {
    let claims = volume.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()).zip(record.identity.claim.as_ref());
    let is_anothers = claims.is_some_and(|(now, first)| {
        (now.namespace.as_ref(), now.name.as_ref()) != (Some(&first.namespace), Some(&first.name))
    });
    Tenure { retain: is_retained(volume), rebound: record.desired.tenure.rebound || is_anothers }
}

async fn copy(claims: Claims, store: Arc<dyn Store>, name: String) -> Result<()> {
    let Some(volume) = claims.volume(&name).await? else { return Ok(()) };
    let Some(id) = handle_of(&volume).and_then(VolumeId::parse) else { return Ok(()) };
    let Some(record) = store.find(&id).await? else { return Ok(()) };
    let tenure = tenure_of(&volume, &record);
    if tenure != record.desired.tenure {
        store.update(&record.with(|record| record.desired.tenure = tenure)).await?;
    }
    Ok(())
}
