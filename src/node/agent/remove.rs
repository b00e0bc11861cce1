//! Removes the storage of a Doomed record, and then the record.

use std::sync::Arc;

use crate::{
    backend::nfs::directory,
    model::{
        error::{Error, Result},
        record::{Phase, Record, State, Storage},
    },
    node::Node,
};

impl Node {
    pub(super) async fn remove(self: &Arc<Self>, record: &mut Record) -> Result<()> {
        if record.status.allocation.is_none() {
            return self.store.remove(record).await;
        }
        if record.status.phase != Phase::Removing {
            if let Some(user) = self.user_of(record.id()).await? {
                tracing::warn!(volume = %record.id(), "not deleting: {user}");
                return self
                    .save(record, |record| (record.spec.state, record.status.obstacle) = (State::Kept, Some(user)))
                    .await;
            }
            self.save(record, |record| (record.status.phase, record.status.obstacle) = (Phase::Removing, None)).await?;
        }
        self.release(record.id()).await?;

        let id = record.id().clone();
        match &record.spec.storage {
            Storage::Local { .. } => {
                let pool = self.pools.of(record)?;
                pool.storage.remove(&id).await?;
                if pool.admit().await.survey(Some(&id)).await?.volume.is_some() {
                    return Err(Error::Waiting(format!("pool {} to show that the volume is gone", pool.name)));
                }
                self.marks.remove(&id).await?;
            }
            Storage::Nfs(nfs) => {
                let installation = self.installation.clone();
                self.exports.with_root(nfs, move |root, nfs| directory::remove(root, nfs, &id, &installation)).await?;
            }
        }
        tracing::info!(volume = %record.id(), name = record.spec.volume_name, "removed");
        self.store.remove(record).await
    }
}
