//! Removes an orphan. Whatever has led to the decision is checked once more, under the volume's lock.

use std::sync::Arc;

use super::search::contents_of;
use crate::{
    model::{
        error::ModelError,
        label::Label,
        orphan::{Contents, OrphanStorage},
        record::{Record, placement::Storage},
        size::Bytes,
    },
    node::{
        context::NodeContext,
        error::Result,
        marks::{
            Marks,
            mark::{Mark, MarkState},
        },
        mounter::unmount::Unmounter,
        pools::{Pools, admission::refresh},
    },
    storage::{
        nfs::{directory, exports::Work},
        replica::removal::release_leg,
        stack::{self, DeviceStack},
    },
};

/// Removes the orphan's storage and mark. `requested` says that an administrator has named the orphan, so it goes
/// whatever it holds.
pub(super) async fn remove_orphan(
    cx: &NodeContext,
    unmounter: &Arc<Unmounter>,
    orphan: &OrphanStorage,
    requested: bool,
) -> Result<()> {
    let (id, record) = (orphan.id().clone(), orphan.record(&cx.name));
    let _lock = cx.locks.acquire(&id.to_string()).await?;
    // A leg that its record has given up is an orphan, although the volume lives on.
    let is_given_up = |record: &Record| record.replication().is_some() && !record.is_on(&cx.name);
    if let Some(record) = cx.store.find(&id).await?.filter(|record| !is_given_up(record)) {
        return Err(ModelError::in_use(&id, format!("it has a record, on node {}", record.placement.node)).into());
    }
    unmounter.release_unused(&id).await?;
    match &record.placement.storage {
        Storage::Local { .. } => {
            if !requested && orphan.allocation.size > Bytes(0) {
                confirm_unused(&cx.marks, &cx.pools, &record, &orphan.label).await?;
            }
            let pool = &cx.pools.of(&record)?;
            pool.storage.tidy(&id).await?;
            release_leg(&*pool.storage, &id).await?;
            pool.storage.remove(&id, None).await?;
            cx.marks.remove(&id).await?;
            cx.forget_replicas(&id).await?;
            refresh(pool).await?;
        }
        Storage::Nfs(nfs) => {
            let installation = cx.installation.clone();
            cx.exports
                .with_root_for(Work::Removal, nfs, move |root, nfs| {
                    directory::remove(root, nfs, &id, &installation, false)
                })
                .await?;
        }
    }
    tracing::info!(volume = %orphan.id(), name = orphan.label.identity.volume_name, requested, "removed an orphan");
    Ok(())
}

/// Fails, and closes the mark, if the orphan turns out to hold data. The mark is read again under the lock, and a blank
/// one must be borne out by the bytes. `record` is the one that the orphan would have.
async fn confirm_unused(marks: &Marks, pools: &Pools, record: &Record, label: &Label) -> Result<()> {
    let id = record.id();
    let is_unused = match contents_of(marks, label).await? {
        Contents::Unknown | Contents::Suspect => false,
        Contents::Unfinished => true,
        Contents::Blank => {
            let blank = DeviceStack::open(&*pools.of(record)?.storage, id).await?.edges_are_blank().await;
            stack::close(id).await?;
            blank?
        }
    };
    if !is_unused {
        marks.write(id, Mark::new(MarkState::Closed, label.nonce.clone())).await?;
        return Err(ModelError::in_use(id, "it turns out to hold data").into());
    }
    Ok(())
}
