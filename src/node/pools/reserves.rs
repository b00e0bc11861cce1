//! Tells each pool how much room is set aside for snapshots and not yet taken by any.

use std::sync::Arc;

use super::{Pools, admission::refresh, pool::NamedPool};
use crate::{
    model::{id::VolumeId, record::Record, size::Bytes},
    store::{
        Store,
        cache::{Cache, Change, Index},
    },
    work::tasks::Tasks,
};

pub(super) fn start_keeping_reserves(tasks: &Tasks, store: Arc<dyn Store>, pools: Arc<Pools>, node: String) {
    let (spawner, mut changes) = (tasks.clone(), store.cache().follow_all());
    tasks.background(async move {
        while let Some(Change { before, after }) = changes.recv().await {
            let Some(record) = after.or(before) else { continue };
            let (cache, is_snapshot) = (store.cache(), record.id().is_snapshot());
            let source =
                record.identity.source.as_ref().filter(|_| is_snapshot).and_then(|source| cache.get(source.key()));
            let volume = source.unwrap_or(record);
            // Until the volume's allocation shows in the cache, its reserve stays as the reconciler set it.
            if volume.identity.settings.snapshot_reserve.is_some()
                && volume.status.allocation.is_some()
                && volume.is_on(&node)
                && let Ok(pool) = pools.of(&volume)
                && pool.set_aside(volume.id(), unused_reserve(cache, &pool, volume.id()))
            {
                // A status check that fails reports the failure itself.
                spawner.background(async move { drop(refresh(&pool).await) });
            }
        }
    });
}

/// Sets the reserves of a pool that is opened when its volumes are in the cache already.
pub(super) fn restore_reserves(cache: &Cache, pool: &NamedPool, node: &str) {
    let has_one =
        |record: &Record| record.identity.settings.snapshot_reserve.is_some() && record.pool() == Some(&pool.name);
    for volume in cache.select(|record| record.is_on(node) && has_one(record)) {
        pool.set_aside(volume.id(), unused_reserve(cache, pool, volume.id()));
    }
}

fn unused_reserve(cache: &Cache, pool: &NamedPool, id: &VolumeId) -> Bytes {
    let Some(volume) = cache.find(id) else { return Bytes(0) };
    // Until it is known what a snapshot holds, the reserve stays whole, so that no other volume takes the difference.
    let cost = |snapshot: &Arc<Record>| match snapshot.status.holds {
        None if pool.storage.is_sparse() && !snapshot.is_usable() => Bytes(0),
        holds => holds.unwrap_or(snapshot.stored_size()),
    };
    let copies = cache.indexed(Index::CopiesOf(id));
    let taken = copies.iter().filter(|copy| copy.id().is_snapshot()).map(cost).sum();
    volume.identity.settings.reserve_for(volume.stored_size()).minus(taken)
}
