//! Brings labels up to date with what must outlast a restore of etcd or of the state directory: that the volume has been
//! used, and which cluster has it.

use std::sync::Arc;

use crate::{
    model::{
        id::VolumeId,
        label::{Label, Stamp},
        record::{Record, desired::State, placement::Storage},
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
    },
    storage::nfs::directory,
};

/// Whether the label of a volume that has its record here lacks something.
pub(super) async fn is_label_behind(cx: &NodeContext, record: &Record, label: &Label) -> bool {
    let Ok(stamp) = stamp_for(cx, record).await else { return false };
    stamp.is_some_and(|stamp| label.clone().stamped(stamp) != *label)
}

/// `None` for storage that is another agent's to label, or is on its way in or out.
async fn stamp_for(cx: &NodeContext, record: &Record) -> Result<Option<Stamp>> {
    if record.placement.node != cx.name || !record.is_usable() || !record.is_managed() {
        return Ok(None);
    }
    let mut stamp = Stamp { cluster: cx.membership.cluster(), ..Stamp::default() };
    if !record.id().is_local() {
        stamp.used = record.identity.source.is_some() && record.desired.state == State::Kept;
    } else if record.intake().is_none()
        && let Some(mark) = cx.marks.peek(record.id()).await?.filter(|mark| mark.staged)
    {
        (stamp.used, stamp.reopened_at) = (true, mark.reopened_at);
    }
    Ok(Some(stamp))
}

/// For storage that 0.1.0 made or used, that `cistern recover` took over, or whose label could not be written.
/// A failure is left to the next sweep.
pub(super) async fn catch_up_label(cx: Arc<NodeContext>, id: VolumeId) -> Result<()> {
    if let Err(error) = write_stamp(&cx, id.clone()).await {
        tracing::warn!(volume = %id, "its label is not up to date: {error}");
    }
    Ok(())
}

async fn write_stamp(cx: &NodeContext, id: VolumeId) -> Result<()> {
    let _lock = if id.is_local() { cx.locks.acquire(&id.to_string()).await? } else { cx.lock_label(&id).await? };
    let Some(record) = cx.store.find(&id).await? else { return Ok(()) };
    let Some(stamp) = stamp_for(cx, &record).await?.filter(|stamp| *stamp != Stamp::default()) else {
        return Ok(());
    };
    match &record.placement.storage {
        Storage::Local { .. } => cx.pools.of(&record)?.storage.stamp(&id, stamp).await.map_err(NodeError::from),
        Storage::Nfs(nfs) => {
            let write = move |root: &_, nfs: &_| {
                if stamp.used {
                    directory::note_use(root, nfs, &id)?;
                }
                directory::relabel(root, nfs, &id, |label| label.stamped(Stamp { used: false, ..stamp }))
            };
            cx.exports.with_root(nfs, write).await.map_err(NodeError::from)
        }
    }
}
