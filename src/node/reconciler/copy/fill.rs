//! Fills a copy from the snapshot that was taken for it.

use super::plan::is_apart;
use crate::{
    model::{capability::Content, id::VolumeId, record::Record},
    node::{
        context::NodeContext,
        error::Result,
        marks::mark::{Mark, MarkState, mark_lost},
        pools::{admission::admit, pool::NamedPool},
        reconciler::outcome::Outcome,
    },
    storage::{copy::CopyMethod, error::StorageError, filesystem, pool_status::LabelledVolume},
};

/// Completes a copy whose point in time is fixed, and closes its mark. Can be repeated after a crash.
pub(super) async fn fill(
    cx: &NodeContext,
    pool: &NamedPool,
    record: &mut Record,
    source: &VolumeId,
    content: Content,
) -> Result<Outcome> {
    let id = record.id().clone();
    let mark = cx.marks.read(&id).await?.ok_or_else(|| mark_lost(&id))?;
    // A mirror's snapshot may have been taken under a kernel that had to suspend its source.
    let is_unfilled = |found: &LabelledVolume| found.label.identity.volume_id == id && found.label.unfinished;
    let apart = is_apart(record)
        || record.identity.is_grouped() && pool.storage.inventory().await?.volumes.iter().any(is_unfilled);
    let (copying, mut outcome) = (pool.storage.copying(apart), Outcome::Made);
    if mark.state == MarkState::Filling {
        let filled = match copying {
            CopyMethod::ThroughSnapshot => {
                pool.storage.fill(source, &id, record.stored_size(), content, &cx.stop_for(&id)).await
            }
            CopyMethod::Shared | CopyMethod::WholeFile => Ok(()),
        };
        match filled {
            Err(lost @ StorageError::CopyLost { .. }) => {
                // A snapshot's record outlives its failure, but need not hold the space.
                pool.storage.remove(&id, None).await?;
                outcome = Outcome::Refused(lost.into());
            }
            filled => {
                filled?;
                if content == Content::Btrfs && !id.is_snapshot() && record.encryption().is_none() {
                    filesystem::renew_btrfs_id(&*pool.storage, &id).await?;
                }
                if copying == CopyMethod::ThroughSnapshot {
                    pool.storage.set_unfinished(&id, false).await?;
                }
                cx.marks.write(&id, Mark { state: MarkState::Closed, ..mark }).await?;
            }
        }
    }
    if copying == CopyMethod::ThroughSnapshot {
        pool.storage.tidy(&id).await?;
    }
    let stored = admit(pool).await.status(Some(&id)).await?.volume;
    record.status.holds = stored.and_then(|stored| stored.occupied).filter(|_| id.is_snapshot());
    Ok(outcome)
}
