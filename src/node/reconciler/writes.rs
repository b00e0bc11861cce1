//! The reconciler's writes to a record. Each leaves the caller's copy as it was stored.

use crate::{
    model::record::{
        Record,
        placement::Allocation,
        status::{Obstacle, Phase},
    },
    node::error::Result,
    store::Store,
};

/// Writes the record with `change` applied, if the record is still at its revision.
pub(super) async fn save(store: &dyn Store, record: &mut Record, change: impl FnOnce(&mut Record)) -> Result<()> {
    *record = store.update(&record.with(change)).await?;
    Ok(())
}

/// Writes Creating and the allocation. Once this write lands, and not before, there may be storage to remove.
pub(super) async fn declare(store: &dyn Store, record: &mut Record, allocation: Allocation) -> Result<()> {
    if record.status.allocation.as_ref() == Some(&allocation) {
        return Ok(());
    }
    let creating = |record: &mut Record| {
        record.status.phase = Phase::Creating;
        record.status.allocation = Some(allocation);
        record.status.obstacle.take_if(|obstacle| *obstacle == Obstacle::Wiping);
    };
    save(store, record, creating).await
}

/// Applies `change` to the record as it is now, unless the pass with this `token` has been replaced.
pub(super) async fn amend_during_pass(
    store: &dyn Store,
    record: &mut Record,
    token: &str,
    change: impl Fn(&mut Record) + Sync,
) -> Result<()> {
    let if_current = |record: &mut Record| {
        if record.pass().is_some_and(|ordered| ordered.token == token) {
            change(record);
        }
    };
    *record = store.amend(record.id(), &if_current).await?;
    Ok(())
}
