//! How an attempt to make a volume ends, and the write that precedes every such attempt.

use crate::{
    model::record::{Record, placement::Allocation, status::Phase},
    node::{
        context::NodeContext,
        error::{NodeError, Result},
    },
};

pub(super) enum Outcome {
    Made,
    /// The volume cannot be made, and whatever exists of it holds nobody's data.
    Refused(NodeError),
    /// The record, or the rest of its group, is being changed. Nothing is reported, and the record is read again soon.
    Later,
}

/// Once this write lands, and not before, there may be storage to remove.
pub(super) async fn declare(cx: &NodeContext, record: &mut Record, allocation: Allocation) -> Result<()> {
    if record.status.allocation.as_ref() == Some(&allocation) {
        return Ok(());
    }
    let allocation = Some(allocation);
    cx.save(record, |record| (record.status.phase, record.status.allocation) = (Phase::Creating, allocation)).await
}
