//! Snapshots, restores and clones in a pool. A copy is first cut, at one point in time, and then filled.
//! Until the record says that it was cut, whatever exists of it is thrown away and made again.

use std::{path::PathBuf, sync::Arc};

use super::{
    allocate::allocate,
    freeze::{Planned, freeze_targets, snapshot_planned},
    next::CopyStep,
    outcome::{Outcome, declare},
};
use crate::{
    model::{
        capability::Content,
        error::ModelError,
        failure::Failure,
        id::{VolumeId, random_token},
        label::Label,
        record::{Record, placement::Storage},
        size::Bytes,
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        group_snapshot::suspends_source_of,
        marks::mark::{Mark, MarkState, mark_lost},
        mounter::ledger::Ledger,
        pools::pool::NamedPool,
    },
    storage::{
        copy::{CopyMethod, CopyRequest},
        error::StorageError,
        filesystem,
        pool_status::{LabelledVolume, PoolStatus},
    },
    store::Selection,
    work::clock::now,
};

pub(super) struct Copier {
    pub cx: Arc<NodeContext>,
    pub ledger: Arc<Ledger>,
    /// Where the notes on frozen filesystems and suspended devices are.
    pub freeze_notes: PathBuf,
}

impl Copier {
    /// Makes the copy, from the step `first` on.
    pub async fn copy(
        &self,
        record: &mut Record,
        source: &VolumeId,
        content: Content,
        first: CopyStep,
    ) -> Result<Outcome> {
        let pool = &self.cx.pools.of(record)?;
        match first {
            CopyStep::Recognise { nonce } => self.recognise(pool, record, &nonce).await?,
            CopyStep::Snapshot => {
                let Some(mut members) = self.members_of(record).await? else { return Ok(Outcome::Later) };
                let outcome = self.snapshot_together(&mut members).await;
                *record = members.swap_remove(0);
                match outcome {
                    Err(error) if self.cx.tasks.is_stopping() || can_pass(&error) => return Err(error),
                    Err(error) => return Ok(Outcome::Refused(error)),
                    Ok(()) => {}
                }
            }
            CopyStep::Fill => {}
        }
        self.fill(pool, record, source, content).await
    }

    /// Writes into the record that a finished copy, whose mark has `nonce`, exists.
    async fn recognise(&self, pool: &NamedPool, record: &mut Record, nonce: &str) -> Result<()> {
        let status = pool.admit().await.status(Some(record.id())).await?;
        let stored = status.volume.as_ref().filter(|stored| stored.nonce == nonce);
        let size = stored.ok_or_else(|| mark_lost(record.id()))?.size;
        declare(&self.cx, record, pool.allocation(&status, size)).await?;
        self.cx.save(record, |record| record.status.cut_at = Some(now())).await
    }

    async fn fill(&self, pool: &NamedPool, record: &Record, source: &VolumeId, content: Content) -> Result<Outcome> {
        let id = record.id().clone();
        let mark = self.cx.marks.read(&id).await?.ok_or_else(|| mark_lost(&id))?;
        // A mirror's snapshot may have been cut under a kernel that had to suspend its source.
        let is_unfilled = |found: &LabelledVolume| found.label.identity.volume_id == id && found.label.unfinished;
        let apart =
            is_apart(record) || record.identity.is_grouped() && pool.storage.inventory().await?.iter().any(is_unfilled);
        let (copying, mut outcome) = (pool.storage.copying(apart), Outcome::Made);
        if mark.state == MarkState::Filling {
            let filled = match copying {
                CopyMethod::ThroughSnapshot => {
                    pool.storage.fill(source, &id, record.size(), content, &self.cx.stop_for(&id)).await
                }
                CopyMethod::Shared | CopyMethod::WholeFile => Ok(()),
            };
            match filled {
                Err(lost @ StorageError::CopyLost { .. }) => {
                    // A snapshot's record outlives its failure, but need not hold the space.
                    pool.storage.remove(&id, &self.cx.stop_at_shutdown()).await?;
                    outcome = Outcome::Refused(lost.into());
                }
                filled => {
                    filled?;
                    if content == Content::Btrfs && !id.is_snapshot() {
                        filesystem::renew_btrfs_id(&*pool.storage, &id).await?;
                    }
                    if copying == CopyMethod::ThroughSnapshot {
                        pool.storage.set_unfinished(&id, false).await?;
                    }
                    self.cx.marks.write(&id, Mark { state: MarkState::Closed, ..mark }).await?;
                }
            }
        }
        if copying == CopyMethod::ThroughSnapshot {
            pool.storage.tidy(&id).await?;
        }
        pool.refresh().await.map(|()| outcome)
    }

    /// The record, and after it the rest of its group. `None` while the group is not whole.
    async fn members_of(&self, record: &Record) -> Result<Option<Vec<Record>>> {
        let mut members = vec![record.clone()];
        let Some(group) = &record.identity.group else { return Ok(Some(members)) };
        members.extend(
            self.cx
                .store
                .list(Selection::Group(&group.id))
                .await?
                .into_iter()
                .filter(|other| other.id() != record.id()),
        );
        if members.len() != usize::from(group.members) || members.iter().any(Record::is_doomed) {
            // The controller is still writing the group's records, or is about to take them all back.
            return Ok(None);
        }
        Ok(Some(members))
    }

    async fn snapshot_together(&self, members: &mut [Record]) -> Result<()> {
        // The time is written only after every member is cut, so one that has it speaks for all that took part.
        let mut cut_at = members.iter().find_map(|member| member.status.cut_at);
        if cut_at.is_some() && members.iter().any(|member| member.status.allocation.is_none()) {
            return Err(ModelError::wrong_use(members[0].id(), "the rest of its group was cut without it").into());
        }
        if cut_at.is_none() {
            let mut sources: Vec<String> =
                members.iter().filter_map(|member| member.identity.source.clone().map(String::from)).collect();
            sources.sort();
            let mut locks = Vec::new();
            for source in sources {
                locks.push(self.cx.locks.acquire(&source).await?);
            }
            let (mut planned, count) = (Vec::new(), members.len());
            for (index, member) in members.iter_mut().enumerate() {
                planned.extend(self.plan(member, count - index).await?);
            }
            snapshot_planned(&*self.cx.store, &self.freeze_notes, planned).await?;
            cut_at = Some(now());
        }
        for member in members.iter_mut().filter(|member| member.status.cut_at.is_none()) {
            self.cx.save(member, |member| (member.status.cut_at, member.status.obstacle) = (cut_at, None)).await?;
        }
        Ok(())
    }

    /// Takes the room and writes the mark. `None` if the source was never formatted: its copy is just a new volume.
    async fn plan(&self, member: &mut Record, still_to_plan: usize) -> Result<Option<Planned>> {
        let (Some(source), &Storage::Local { content, .. }) =
            (member.identity.source.clone(), &member.placement.storage)
        else {
            return Err(ModelError::wrong_use(member.id(), "it is not a copy of a local volume").into());
        };
        let (pool, id) = (&self.cx.pools.of(member)?, member.id().clone());
        self.discard_unfinished(pool, member).await?;
        let missing = || ModelError::NoSuchVolume(source.to_string());
        self.cx.store.find(&source).await?.filter(Record::is_usable).ok_or_else(missing)?;

        let admission = pool.admit().await;
        let status = admission.status_for(Some(&source), id.is_snapshot().then_some(&source)).await?;
        let original = status.volume.clone().ok_or_else(missing)?;
        let source_mark = self.cx.marks.read(&source).await?.filter(|mark| mark.nonce == original.nonce);
        if source_mark.is_some_and(|mark| matches!(mark.state, MarkState::Blank | MarkState::Formatting)) {
            drop(admission);
            if let Outcome::Refused(error) = allocate(&self.cx, member, content).await? {
                return Err(ModelError::Reported(error.fault()).into());
            }
            return Ok(None);
        }

        let (grouped, unit) = (member.identity.is_grouped(), status.space.unit);
        let copying = pool.storage.copying(is_apart(member));
        let size = member.desired.size.resolve(unit, original.size)?;
        let reserve = member.identity.settings.reserve_for(size);
        admission.check_room(&status, size.plus(reserve))?;
        // A thin pool holds a split clone's temporary snapshot itself.
        let needs_scratch = pool.storage.copying(suspends_source_of(member)) == CopyMethod::ThroughSnapshot;
        let scratch = if needs_scratch && !source.key().kind.is_snapshot() {
            scratch_for(&pool.name, &status, original.size, size, still_to_plan)?
        } else {
            Bytes(0)
        };

        declare(&self.cx, member, pool.allocation(&status, size)).await?;
        pool.set_aside(&id, reserve);
        let mark = self.cx.marks.write(&id, Mark::new(MarkState::Filling, random_token())).await?;
        let label = Label { unfinished: copying == CopyMethod::ThroughSnapshot, ..self.cx.label(member, &mark.nonce) };
        let room = if copying == CopyMethod::ThroughSnapshot {
            let room = admission.reserve(if status.room_beside.is_some() { Bytes(0) } else { scratch });
            pool.storage.allocate(&label, size).await?;
            room
        } else {
            admission.reserve(size)
        };
        drop(admission);
        if copying == CopyMethod::ThroughSnapshot {
            pool.storage.attach(&source).await?;
        }

        let (targets, live) = freeze_targets(&self.ledger, &source, content, copying, grouped).await?;
        let request = CopyRequest {
            source,
            label,
            content,
            copying,
            size,
            scratch,
            live,
            split: member.identity.settings.split,
            stop: self.cx.stop_for(&id),
        };
        Ok(Some(Planned { pool: pool.clone(), request, targets, room }))
    }

    async fn discard_unfinished(&self, pool: &NamedPool, copy: &Record) -> Result<()> {
        let id = copy.id();
        let stored = pool.admit().await.status(Some(id)).await?.volume;
        if stored.is_none() && copy.status.allocation.is_none() {
            return Ok(());
        }
        if let Some(stored) = stored {
            let unused =
                |mark: Mark| mark.nonce == stored.nonce && matches!(mark.state, MarkState::Filling | MarkState::Blank);
            if !self.cx.marks.read(id).await?.is_some_and(unused) {
                return Err(mark_lost(id));
            }
        }
        Ok(pool.storage.remove(id, &self.cx.stop_for(id)).await.map(drop)?)
    }
}

fn is_apart(record: &Record) -> bool {
    suspends_source_of(record) || record.identity.settings.split
}

/// Room for a temporary snapshot: at least a tenth of its source, and if there is that much to spare, enough that it
/// cannot overflow even if every block is rewritten. Some is left for the members of its group that follow.
fn scratch_for(pool: &str, status: &PoolStatus, source: Bytes, copy: Bytes, still_to_plan: usize) -> Result<Bytes> {
    let unit = status.space.unit;
    let (least, most) = (source.times(0.1).round_up(unit), source.times(1.01).round_up(unit));
    let room = status.room_beside.unwrap_or(status.space.available.minus(copy));
    if room < least {
        let pool = format!("{pool}, for a temporary snapshot in its volume group,");
        return Err(StorageError::NoRoom { pool, needed: least, available: room }.into());
    }
    Ok(Bytes(room.0 / (2 * still_to_plan as u64 - 1)).round_down(unit).clamp(least, most))
}

/// Failures that say nothing about whether the copy can be made.
fn can_pass(error: &NodeError) -> bool {
    error.is_transient()
        || matches!(
            error,
            NodeError::Model(ModelError::NotOurs { .. }) | NodeError::Storage(StorageError::PoolUnusable { .. })
        )
}
