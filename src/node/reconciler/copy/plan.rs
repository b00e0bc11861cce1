//! Prepares a copy for its snapshot. The room is taken, the record says Creating and the mark says `filling` before any
//! storage exists.

use std::sync::Arc;

use super::{
    freeze::{Planned, freeze_targets},
    rules::{Holding, scratch_size},
};
use crate::{
    model::{
        error::ModelError,
        failure::Failure,
        id::random_token,
        label::Label,
        node::Space,
        record::{Record, placement::Storage},
        size::Bytes,
    },
    node::{
        context::NodeContext,
        error::Result,
        group_snapshot::suspends_source_of,
        marks::{
            Marks,
            mark::{Mark, MarkState, mark_lost},
        },
        mounter::ledger::Ledger,
        pools::{admission::admit, pool::NamedPool},
        reconciler::{allocate::allocate, outcome::Outcome, writes::declare},
    },
    storage::{
        copy::{CopyMethod, CopyRequest},
        error::StorageError,
    },
};

/// Takes the room and writes the mark. `None` if the source was never formatted: its copy is just a new volume. The
/// caller holds the source's lock.
pub(super) async fn plan(
    cx: &NodeContext,
    ledger: &Arc<Ledger>,
    member: &mut Record,
    still_to_plan: usize,
) -> Result<Option<Planned>> {
    let (Some(source), &Storage::Local { content, .. }) = (member.identity.source.clone(), &member.placement.storage)
    else {
        return Err(ModelError::wrong_use(member.id(), "it is not a copy of a local volume").into());
    };
    let (pool, id) = (&cx.pools.of(member)?, member.id().clone());
    discard_unfinished(&cx.marks, pool, member).await?;
    let missing = || ModelError::NoSuchVolume(source.to_string());
    let source_record = cx.store.find(&source).await?.filter(Record::is_usable).ok_or_else(missing)?;

    let copying = pool.storage.copying(is_apart(member));
    let costs_what_it_holds = id.is_snapshot() && pool.storage.is_sparse() && copying != CopyMethod::ThroughSnapshot;
    if costs_what_it_holds && pool.storage.tracks_changes() {
        // Only an active thin LV says how much it holds.
        pool.storage.attach(&source).await?;
    }
    let admission = admit(pool).await;
    let status = admission.status_for(Some(&source), id.is_snapshot().then_some(&source)).await?;
    let original = status.volume.clone().ok_or_else(missing)?;
    let source_mark = cx.marks.read(&source).await?.filter(|mark| mark.nonce == original.nonce);
    if source_mark.is_some_and(|mark| matches!(mark.state, MarkState::Blank | MarkState::Formatting)) {
        drop(admission);
        if let Outcome::Refused(error) = allocate(cx, member, content).await? {
            return Err(ModelError::Reported(error.fault()).into());
        }
        return Ok(None);
    }

    let (grouped, unit) = (member.identity.is_grouped(), status.space.unit);
    let header = member.identity.settings.header_size();
    let size = member.desired.size.resolve_behind(header, unit, original.size.minus(header))?;
    let reserve = member.identity.settings.reserve_for(size);
    let cost = original.occupied.filter(|_| costs_what_it_holds).unwrap_or(size);
    admission.check_room(&status, cost.plus(reserve))?;
    // A thin pool holds a split clone's temporary snapshot itself.
    let needs_scratch = pool.storage.copying(suspends_source_of(member)) == CopyMethod::ThroughSnapshot;
    let scratch = if needs_scratch && !source.is_snapshot() {
        let available = status.room_beside.unwrap_or(status.space.available.minus(size));
        scratch_size(&pool.name, Space { available, unit }, original.size, still_to_plan).map_err(
            |error| match error {
                StorageError::NoRoom { pool, needed, available } => {
                    StorageError::shortage(pool, needed, available, status.gain_from_wipes)
                }
                other => other,
            },
        )?
    } else {
        Bytes(0)
    };

    declare(&*cx.store, member, pool.allocation(&status, size)).await?;
    pool.set_aside(&id, reserve);
    let mark = cx.marks.write(&id, Mark::new(MarkState::Filling, random_token())).await?;
    let label = Label { unfinished: copying == CopyMethod::ThroughSnapshot, ..cx.label(member, &mark.nonce) };
    let room = if copying == CopyMethod::ThroughSnapshot {
        let room = admission.reserve(if status.room_beside.is_some() { Bytes(0) } else { scratch });
        pool.storage.allocate(&label, size).await?;
        room
    } else {
        admission.reserve(cost)
    };
    drop(admission);
    if copying == CopyMethod::ThroughSnapshot {
        pool.storage.attach(&source).await?;
    }

    let (targets, live) =
        freeze_targets(ledger, &source_record, Holding::of(content, member.encryption().is_some()), copying, grouped)
            .await?;
    let request = CopyRequest {
        source,
        label,
        content,
        copying,
        size,
        cost,
        scratch,
        live,
        split: member.identity.settings.split,
        stop: cx.stop_for(&id),
    };
    Ok(Some(Planned { pool: pool.clone(), request, targets, room, may_overdraw: size > status.space.available }))
}

/// Removes what an earlier attempt left of the copy. Fails unless the mark shows that the storage holds nobody's data.
async fn discard_unfinished(marks: &Marks, pool: &NamedPool, copy: &Record) -> Result<()> {
    let id = copy.id();
    let stored = admit(pool).await.status(Some(id)).await?.volume;
    if stored.is_none() && copy.status.allocation.is_none() {
        return Ok(());
    }
    if let Some(stored) = &stored {
        let unused =
            |mark: Mark| mark.nonce == stored.nonce && matches!(mark.state, MarkState::Filling | MarkState::Blank);
        if !marks.read(id).await?.is_some_and(unused) {
            return Err(mark_lost(id));
        }
    }
    pool.storage.tidy(id).await?;
    // Nothing is copied into storage before its record has the time of its cut.
    pool.storage.remove(id, stored.as_ref().map(|stored| stored.nonce.as_str())).await?;
    Ok(())
}

/// Whether the copy must share no blocks with its source.
pub(super) fn is_apart(copy: &Record) -> bool {
    suspends_source_of(copy) || copy.identity.settings.split
}
