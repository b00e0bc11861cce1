//! Removes an orphan. Whatever has led to the decision is checked once more, under the volume's lock.

use std::sync::Arc;

use super::search::contents_of;
use crate::{
    host::{error::IoContext, zero},
    model::{
        error::ModelError,
        orphan::{Contents, OrphanStorage},
        record::placement::Storage,
        size::Bytes,
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        marks::mark::{Mark, MarkState},
        mounter::unmount::Unmounter,
    },
    storage::{
        nfs::directory,
        stack::{
            DeviceStack, {self},
        },
    },
    work::tasks::blocking,
};

/// `requested`: an administrator has named the orphan, so it goes whatever it holds.
pub(super) async fn remove_orphan(
    cx: &NodeContext,
    unmounter: &Arc<Unmounter>,
    orphan: &OrphanStorage,
    requested: bool,
) -> Result<()> {
    let (id, record) = (orphan.id().clone(), orphan.record(&cx.name));
    let _lock = cx.locks.acquire(&id.to_string()).await?;
    if let Some(record) = cx.store.find(&id).await? {
        return Err(ModelError::in_use(&id, format!("it has a record, on node {}", record.placement.node)).into());
    }
    unmounter.release_unused(&id).await?;
    match &record.placement.storage {
        Storage::Local { .. } => {
            if !requested && orphan.allocation.size > Bytes(0) {
                confirm_unused(cx, orphan).await?;
            }
            let pool = &cx.pools.of(&record)?;
            pool.storage.remove(&id, &cx.stop_at_shutdown()).await?;
            cx.marks.remove(&id).await?;
            pool.refresh().await?;
        }
        Storage::Nfs(nfs) => {
            let installation = cx.installation.clone();
            cx.exports.with_root(nfs, move |root, nfs| directory::remove(root, nfs, &id, &installation, false)).await?;
        }
    }
    tracing::info!(volume = %orphan.id(), name = orphan.label.identity.volume_name, requested, "removed a stray");
    Ok(())
}

/// The mark is read again under the lock, and a blank one must be borne out by the bytes.
async fn confirm_unused(cx: &NodeContext, orphan: &OrphanStorage) -> Result<()> {
    let (id, nonce) = (orphan.id(), &orphan.label.nonce);
    let is_unused = match contents_of(cx, &orphan.label).await? {
        Contents::Unknown | Contents::Suspect => false,
        Contents::Unfinished => true,
        Contents::Blank => {
            let stack = DeviceStack::open(&*cx.pools.of(&orphan.record(&cx.name))?.storage, id).await?;
            let blank = async {
                let pin = stack.pin().await?;
                Ok::<_, NodeError>(
                    blocking(move || zero::edges_are_blank(&pin, stack.raw().size()?).doing("read it")).await?,
                )
            };
            let blank = blank.await;
            stack::close(id).await?;
            blank?
        }
    };
    if !is_unused {
        cx.marks.write(id, Mark::new(MarkState::Closed, nonce.clone())).await?;
        return Err(ModelError::in_use(id, "it turns out to hold data").into());
    }
    Ok(())
}
