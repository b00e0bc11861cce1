//! Makes an empty local volume. The allocation goes into the record, and the mark onto the disk, before any storage
//! exists.

use super::{outcome::Outcome, writes::declare};
use crate::{
    host::{
        error::{HostError, IoContext},
        luks::tool::CRYPTSETUP,
        zero,
    },
    model::{
        capability::Content,
        id::{VolumeId, random_token},
        label::Label,
        record::Record,
        size::Bytes,
    },
    node::{
        context::NodeContext,
        error::Result,
        marks::mark::{Mark, MarkState, mark_lost},
        pools::admission::{Admission, admit},
    },
    storage::{error::StorageError, filesystem::mkfs_tool, pool::Pool, pool_status::PoolStatus, stack::DeviceStack},
    work::{stop::Stop, tasks::blocking},
};

pub(super) async fn allocate(cx: &NodeContext, record: &mut Record, content: Content) -> Result<Outcome> {
    if let Some(mkfs) = mkfs_tool(content) {
        blocking(move || mkfs.locate()).await?;
    }
    if record.encryption().is_some() {
        blocking(|| CRYPTSETUP.locate()).await?;
    }
    let (pool, id) = (&cx.pools.of(record)?, record.id().clone());
    let (earlier, is_filled_later) = (cx.marks.read(&id).await?, record.intake().is_some());
    let header = record.identity.settings.header_size();
    // An encrypted block volume is formatted too, with a header.
    let empty = if record.is_bare() { MarkState::Closed } else { MarkState::Blank };
    let size_in =
        |status: &PoolStatus| record.desired.size.resolve_behind(header, status.space.unit, content.minimum_size());
    let admission = admit(pool).await;
    // The allocation and the mark both come before any storage, so with neither there is no storage to look for.
    let is_new = record.status.allocation.is_none() && earlier.is_none();
    let needed = |status: &PoolStatus| {
        size_in(status).ok().filter(|_| is_new).map(|size| size.plus(record.identity.settings.reserve_for(size)))
    };
    let status = match admission.recent_status(needed).await {
        Some(status) => status,
        None => admission.status(Some(&id)).await?,
    };
    let mark = if let Some(stored) = &status.volume {
        drop(admission);
        declare(&*cx.store, record, pool.allocation(&status, stored.size)).await?;
        earlier.filter(|mark| mark.nonce == stored.nonce).ok_or_else(|| mark_lost(&id))?
    } else {
        let size = size_in(&status)?;
        let reserve = record.identity.settings.reserve_for(size);
        // An empty snapshot stays empty.
        let cost = if id.is_snapshot() && pool.storage.is_sparse() { Bytes(0) } else { size.plus(reserve) };
        if let Err(refusal) = admission.check_room(&status, cost) {
            return refuse(refusal);
        }
        let permit = admission.into_permit(cost).await;
        declare(&*cx.store, record, pool.allocation(&status, size)).await?;
        let state = if status.has_residue || is_filled_later { MarkState::Filling } else { empty };
        // An lvcreate that outlived a killed agent may yet finish, with the nonce that it was given.
        let mark = match earlier.filter(|mark| mark.state == state) {
            Some(mark) => mark,
            None => cx.marks.write(&id, Mark::new(state, random_token())).await?,
        };
        let label = Label {
            unfinished: is_filled_later || mark.state == MarkState::Filling && content == Content::Block,
            ..cx.label(record, &mark.nonce)
        };
        if let Err(error) = pool.storage.allocate(&label, size).await {
            drop(permit);
            return failed_allocation(&admit(pool).await, record, error).await;
        }
        pool.set_aside(&id, reserve);
        permit.finish();
        mark
    };
    if mark.state == MarkState::Filling && !is_filled_later {
        scrub(&*pool.storage, &id, visible_content(record, content), cx.stop_for(&id)).await?;
        if content == Content::Block {
            pool.storage.set_unfinished(&id, false).await?;
        }
        cx.marks.write(&id, Mark { state: empty, ..mark }).await?;
    }
    Ok(Outcome::Made)
}

/// How much of its storage must read as zeros. Legs must be equal even where nothing has been written.
pub(super) fn visible_content(record: &Record, content: Content) -> Content {
    if record.replication().is_some() { Content::Block } else { content }
}

/// Zeroes what an earlier volume may have left. A pod can read every byte of a block volume. A filesystem shows only
/// what was written through it, so there it is enough that no old signature is left.
async fn scrub(pool: &dyn Pool, id: &VolumeId, content: Content, stop: Stop) -> Result<()> {
    let stack = DeviceStack::open(pool, id).await?;
    let zero = move || {
        let device = stack.raw();
        let size = device.size()?;
        let ranges = if content == Content::Block { [0..size, 0..0] } else { zero::edges(size) };
        zero::fill(&device.open_for_writing()?, &ranges, &stop).doing(format_args!("zero {device}"))
    };
    Ok(blocking(zero).await?)
}

/// Refuses the volume if the pool shows nothing of it. A command that failed may still have made the volume, and then
/// the next attempt finishes it.
async fn failed_allocation(admission: &Admission<'_>, record: &Record, error: StorageError) -> Result<Outcome> {
    let status = match admission.status(Some(record.id())).await {
        Ok(status) if status.volume.is_none() => status,
        _ => return Err(error.into()),
    };
    let error = match error {
        // Another node may do better, and only this reason lets the scheduler try one.
        StorageError::Host(HostError::Command { .. } | HostError::Io { .. }) => {
            StorageError::PoolUnusable { pool: record.pool().unwrap_or_default().into(), problem: error.to_string() }
        }
        other => other,
    };
    refuse(admission.check_room(&status, record.stored_size()).err().unwrap_or(error))
}

/// A volume waits for space that is being wiped, and is refused for any other reason.
fn refuse(error: StorageError) -> Result<Outcome> {
    match error {
        StorageError::Wiping { .. } => Err(error.into()),
        error => Ok(Outcome::Refused(error.into())),
    }
}
