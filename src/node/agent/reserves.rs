//! Keeps each pool told of the room that is set aside for snapshots and not yet taken by any.

use std::sync::Arc;

use crate::{
    model::{id::VolumeId, record::Record, size::Bytes},
    node::{Node, pool::NamedPool},
    store::cache::Change,
};

impl Node {
    pub(super) fn start_keeping_reserves(self: &Arc<Self>) {
        let (node, mut changes) = (self.clone(), self.store.cache().follow_all());
        self.tasks.background(async move {
            while let Some(Change { before, after }) = changes.recv().await {
                let Some(record) = after.or(before) else { continue };
                let (cache, is_snapshot) = (node.store.cache(), record.key().kind.is_snapshot());
                let source =
                    record.spec.source.as_ref().filter(|_| is_snapshot).and_then(|source| cache.get(source.key()));
                let volume = source.unwrap_or(record);
                // Until its allocation shows here, the reserve is as the agent set it when it took the room.
                if volume.spec.settings.snapshot_reserve.is_some()
                    && volume.status.allocation.is_some()
                    && let Ok(pool) = node.pools.of(&volume)
                    && pool.set_aside(volume.id(), node.unused_reserve(volume.id()))
                {
                    // A status check that fails reports that itself.
                    let pool = pool.clone();
                    node.tasks.background(async move { drop(pool.refresh().await) });
                }
            }
        });
    }

    /// For a pool that is opened when its volumes are known already.
    pub(super) fn restore_reserves(&self, pool: &NamedPool) {
        let has_one =
            |record: &Record| record.spec.settings.snapshot_reserve.is_some() && record.pool() == Some(&pool.name);
        for volume in self.store.cache().select(has_one) {
            pool.set_aside(volume.id(), self.unused_reserve(volume.id()));
        }
    }

    fn unused_reserve(&self, id: &VolumeId) -> Bytes {
        let cache = self.store.cache();
        let Some(volume) = cache.find(id) else { return Bytes(0) };
        let is_its_snapshot =
            |record: &Record| record.key().kind.is_snapshot() && record.spec.source.as_ref() == Some(id);
        let taken = cache.select(is_its_snapshot).iter().map(|snapshot| snapshot.size()).sum();
        volume.spec.settings.reserve_for(volume.size()).minus(taken)
    }
}
