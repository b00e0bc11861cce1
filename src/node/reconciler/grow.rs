//! Grows a local volume: in its pool, through its device stack and, for a share, its filesystem.

use std::sync::Arc;

use super::allocate::visible_content;
use crate::{
    model::{capability::Content, error::ModelError, record::Record, size::Bytes, size_range::SizeRange},
    node::{
        context::NodeContext,
        error::Result,
        mounter::{expand::expand_share, ledger::Ledger},
        pools::admission::{admit, refresh},
    },
    storage::{error::StorageError, stack},
};

/// Grows the volume to `wanted`, and returns the new size of its storage. The caller holds the volume's lock.
pub(super) async fn grow(
    cx: &NodeContext,
    ledger: &Arc<Ledger>,
    record: &Record,
    wanted: SizeRange,
    content: Content,
) -> Result<Bytes> {
    // A pass assumes zeros past the end of its source, so the new part is zeroed as a block volume's is.
    let content = if record.intake().is_some() { Content::Block } else { visible_content(record, content) };
    let (pool, id) = (&cx.pools.of(record)?, record.id());
    pool.storage.tidy(id).await?;
    let admission = admit(pool).await;
    let status = admission.status(Some(id)).await?;
    let current = status.volume.as_ref().ok_or_else(|| ModelError::NoSuchVolume(id.to_string()))?.size;
    let header = record.identity.settings.header_size();
    let size = wanted.resolve_behind(header, status.space.unit, current.minus(header))?;
    if size > current {
        let more = size.minus(current);
        match admission.check_room(&status, more.plus(record.identity.settings.reserve_for(more))) {
            Err(error @ StorageError::PoolUnusable { .. }) => {
                return Err(ModelError::CannotGrow { volume: id.to_string(), problem: error.to_string() }.into());
            }
            checked => checked?,
        }
    }
    let room = admission.reserve(size.minus(current));
    drop(admission);
    pool.storage.grow(id, size, content, &cx.stop_for(id)).await?;
    drop(room);
    stack::grow(id).await?;
    if id.is_share() {
        expand_share(&cx.marks, ledger, id).await?;
    }
    tracing::info!(volume = %id, %size, "grown");
    refresh(pool).await?;
    Ok(size)
}
