//! Keeps each pool told of the room that is set aside for snapshots and not yet taken by any.

use std::sync::Arc;

use super::pool::NamedPool;
use crate::{
    model::{id::VolumeId, record::Record, size::Bytes},
    node::context::NodeContext,
    store::{Store, cache::Change},
};

pub(super) fn start_keeping_reserves(cx: Arc<NodeContext>) {
    let (tasks, mut changes) = (cx.tasks.clone(), cx.store.cache().follow_all());
    tasks.background(async move {
        while let Some(Change { before, after }) = changes.recv().await {
            let Some(record) = after.or(before) else { continue };
            let (cache, is_snapshot) = (cx.store.cache(), record.id().is_snapshot());
            let source =
                record.identity.source.as_ref().filter(|_| is_snapshot).and_then(|source| cache.get(source.key()));
            let volume = source.unwrap_or(record);
            // Until its allocation shows here, the reserve is as the agent set it when it took the room.
            if volume.identity.settings.snapshot_reserve.is_some()
                && volume.status.allocation.is_some()
                && let Ok(pool) = cx.pools.of(&volume)
                && pool.set_aside(volume.id(), unused_reserve(&*cx.store, volume.id()))
            {
                // A status check that fails reports that itself.
                let pool = pool.clone();
                cx.tasks.background(async move { drop(pool.refresh().await) });
            }
        }
    });
}

/// For a pool that is opened when its volumes are known already.
pub(super) fn restore_reserves(store: &dyn Store, pool: &NamedPool) {
    let has_one =
        |record: &Record| record.identity.settings.snapshot_reserve.is_some() && record.pool() == Some(&pool.name);
    for volume in store.cache().select(has_one) {
        pool.set_aside(volume.id(), unused_reserve(store, volume.id()));
    }
}

fn unused_reserve(store: &dyn Store, id: &VolumeId) -> Bytes {
    let cache = store.cache();
    let Some(volume) = cache.find(id) else { return Bytes(0) };
    let is_its_snapshot = |record: &Record| record.id().is_snapshot() && record.identity.source.as_ref() == Some(id);
    let taken = cache.select(is_its_snapshot).iter().map(|snapshot| snapshot.size()).sum();
    volume.identity.settings.reserve_for(volume.size()).minus(taken)
}
