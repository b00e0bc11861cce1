//! Removes the storage of a Doomed record, and then the record.

use std::sync::Arc;

use crate::{
    model::{
        error::ModelError,
        record::{Record, desired::State, placement::Storage, status::Phase},
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        mounter::unmount::Unmounter,
    },
    storage::{error::StorageError, nfs::directory},
    store::Selection,
};

pub(super) async fn remove(cx: &NodeContext, unmounter: &Arc<Unmounter>, record: &mut Record) -> Result<()> {
    if record.status.allocation.is_none() {
        return cx.store.remove(record).await.map_err(NodeError::from);
    }
    if record.status.phase != Phase::Removing {
        // A record that etcd has taken back to Creating can fail, though its volume was made long ago.
        let has_failed = record.status.phase == Phase::Failed && record.status.failure.is_some();
        let objection = match unmounter.user_of(record.id()).await? {
            None if record.desired.doomed_as_unused || has_failed => sign_of_use(cx, record).await?,
            // Its only user here is its own server, whose pod has been deleted by now.
            Some(_) if record.id().is_share() && !record.desired.doomed_as_unused => {
                return Err(ModelError::Waiting("its NFS server to stop".into()).into());
            }
            user => user,
        };
        if let Some(objection) = objection {
            tracing::warn!(volume = %record.id(), "not deleting: {objection}");
            let kept = |record: &mut Record| {
                (record.desired.state, record.desired.doomed_as_unused) = (State::Kept, false);
                record.status.obstacle = Some(objection.into());
                if has_failed {
                    (record.status.phase, record.status.failure) = (Phase::Ready, None);
                    record.edit_volume(|volume| volume.intake = None);
                }
            };
            return cx.save(record, kept).await;
        }
        cx.save(record, |record| (record.status.phase, record.status.obstacle) = (Phase::Removing, None)).await?;
    }
    // Removing is written first: a copy either shows here, or will see that its source is going.
    let copies = cx.store.list(Selection::CopiesOf(record.id())).await?;
    if let Some(copy) = copies.iter().find(|copy| copy.status.phase == Phase::Creating) {
        return Err(ModelError::Waiting(format!(
            "its copy {} on node {} to be finished",
            copy.identity.volume_name, copy.placement.node
        ))
        .into());
    }
    for checkpoint in copies.iter().filter(|copy| copy.is_checkpoint() && !copy.is_doomed()) {
        cx.store.update(&checkpoint.with(Record::doom)).await?;
    }
    unmounter.release(record.id()).await?;

    let id = record.id().clone();
    match &record.placement.storage {
        _ if !record.is_managed() => cx.marks.remove(&id).await?,
        Storage::Local { .. } => {
            let pool = &cx.pools.of(record)?;
            let existed = pool.storage.remove(&id, &cx.stop_at_shutdown()).await?;
            let status = pool.admit().await.status(Some(&id)).await?;
            if status.volume.is_some() {
                return Err(ModelError::Waiting(format!("pool {} to show that the volume is gone", pool.name)).into());
            }
            let made_in = record.status.allocation.as_ref().and_then(|allocation| allocation.pool_identity.as_ref());
            if !existed && made_in.is_some_and(|identity| *identity != status.identity) {
                let problem = "it is not the storage that the volume was made in; is its disk missing?".into();
                return Err(StorageError::PoolUnusable { pool: pool.name.clone(), problem }.into());
            }
            cx.marks.remove(&id).await?;
        }
        Storage::Nfs(nfs) => {
            let (_lock, installation) = (cx.lock_label(&id).await?, cx.installation.clone());
            cx.exports.with_root(nfs, move |root, nfs| directory::remove(root, nfs, &id, &installation, true)).await?;
        }
    }
    tracing::info!(volume = %record.id(), name = record.identity.volume_name, "removed");
    Ok(cx.store.remove(record).await?)
}

/// After etcd is restored, a volume that pods have used can read as Provisional again.
async fn sign_of_use(cx: &NodeContext, record: &Record) -> Result<Option<String>> {
    let (id, is_copy) = (record.id().clone(), record.identity.source.is_some());
    let used = match &record.placement.storage {
        _ if id.is_snapshot() => false,
        Storage::Local { .. } => {
            cx.marks.read_unchecked(&id).await?.is_some_and(|mark| mark.staged)
                || cx.pools.of(record)?.storage.find(&id).await?.is_some_and(|stored| stored.holds_users_data())
        }
        Storage::Nfs(nfs) => {
            cx.exports.with_root(nfs, move |root, nfs| directory::shows_use(root, nfs, &id, is_copy)).await?
        }
    };
    Ok(used.then(|| "its record says that no pod has had it, but one has; was etcd restored?".into()))
}
