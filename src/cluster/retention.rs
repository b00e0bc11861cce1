//! Copies each PersistentVolume's reclaim policy into its record, where it outlasts that PersistentVolume.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::claims::Claims;
use crate::{
    model::{error::Result, id::VolumeId},
    store::{Store, kube_api::handle_of},
    work::{Queue, Tasks},
};

const WIDTH: usize = 4;

pub struct Retention {
    store: Arc<dyn Store>,
    /// The names of PersistentVolumes.
    queue: Queue<String>,
}

impl Retention {
    pub fn start(tasks: &Tasks, claims: Claims, store: Arc<dyn Store>) -> Self {
        let written = store.clone();
        Self {
            store,
            queue: Queue::start(tasks, WIDTH, move |name| copy_policy(claims.clone(), written.clone(), name)),
        }
    }

    pub fn notice(&self, volume: &PersistentVolume) {
        let Some(id) = handle_of(volume).and_then(VolumeId::parse) else { return };
        if self.store.cache().get(id.key()).is_some_and(|record| record.spec.retain) != is_retained(volume) {
            self.queue.push(volume.name_any());
        }
    }
}

pub fn is_retained(volume: &PersistentVolume) -> bool {
    volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()) == Some("Retain")
}

async fn copy_policy(claims: Claims, store: Arc<dyn Store>, name: String) -> Result<()> {
    let Some(volume) = claims.volume(&name).await? else { return Ok(()) };
    let Some(id) = handle_of(&volume).and_then(VolumeId::parse) else { return Ok(()) };
    let retain = is_retained(&volume);
    if let Some(record) = store.find(&id).await?.filter(|record| record.spec.retain != retain) {
        store.update(&record.with(|record| record.spec.retain = retain)).await?;
    }
    Ok(())
}
