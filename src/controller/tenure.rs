//! Copies each PersistentVolume's tenure (whether it is retained, and whether it has gone to another claim) into its
//! record, where the tenure outlasts that PersistentVolume. Every replica runs it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::error::Result;
use crate::{
    kube::{api::handle_of, claims::Claims, shared_watch::SharedWatch, tenure::tenure_of},
    model::id::VolumeId,
    store::{Store, cache::Cache, reconcile::reconcile_queue},
    work::tasks::Tasks,
};

const CONCURRENCY: usize = 4;

pub fn start(tasks: &Tasks, claims: Claims, store: Arc<dyn Store>, volume_watch: &mut SharedWatch<PersistentVolume>) {
    let written = store.clone();
    let queue = reconcile_queue(tasks, CONCURRENCY, move |name| copy_tenure(claims.clone(), written.clone(), name));
    volume_watch.subscribe(move |_, volume| {
        if let Some(volume) = volume.filter(|volume| may_differ(store.cache(), volume)) {
            queue.push(volume.name_any());
        }
    });
}

/// Whether the PersistentVolume is Cistern's, and the cache does not show its tenure in its record.
fn may_differ(cache: &Cache, volume: &PersistentVolume) -> bool {
    let Some(id) = handle_of(volume).and_then(VolumeId::parse) else { return false };
    cache.get(id.key()).is_none_or(|record| record.desired.tenure != tenure_of(volume, &record))
}

async fn copy_tenure(claims: Claims, store: Arc<dyn Store>, name: String) -> Result<()> {
    let Some(volume) = claims.volume(&name).await? else { return Ok(()) };
    let Some(id) = handle_of(&volume).and_then(VolumeId::parse) else { return Ok(()) };
    let Some(record) = store.find(&id).await? else { return Ok(()) };
    let tenure = tenure_of(&volume, &record);
    if tenure != record.desired.tenure {
        store.update(&record.with(|record| record.desired.tenure = tenure)).await?;
    }
    Ok(())
}
