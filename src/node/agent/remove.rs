//! Removes the storage of a Doomed record, and then the record.

use std::sync::Arc;

use crate::{
    backend::nfs::directory,
    model::{
        error::{Error, Result},
        record::{Phase, Record, State, Storage},
    },
    node::Node,
    store::Selection,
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
        // Removing is written first: a copy either shows here, or will see that its source is going.
        let copies = self.store.list(Selection::CopiesOf(record.id())).await?;
        if let Some(copy) = copies.iter().find(|copy| copy.status.phase == Phase::Creating) {
            return Err(Error::Waiting(format!("its copy {} to be finished", copy.spec.volume_name)));
        }
        self.release(record.id()).await?;

        let id = record.id().clone();
        match &record.spec.storage {
            Storage::Local { .. } => {
                let pool = self.pools.of(record)?;
                let existed = pool.storage.remove(&id, &self.stop_at_shutdown()).await?;
                let survey = pool.admit().await.survey(Some(&id)).await?;
                if survey.volume.is_some() {
                    return Err(Error::Waiting(format!("pool {} to show that the volume is gone", pool.name)));
                }
                let made_in =
                    record.status.allocation.as_ref().and_then(|allocation| allocation.pool_identity.as_ref());
                if !existed && made_in.is_some_and(|identity| *identity != survey.identity) {
                    let problem = "it is not the storage that the volume was made in; is its disk missing?".into();
                    return Err(Error::PoolUnusable { pool: pool.name.clone(), problem });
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
