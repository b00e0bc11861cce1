//! Snapshots, restores and clones in a pool. A copy is first cut, at one point in time, and then filled.
//! Until the record says that it was cut, whatever exists of it is thrown away and made again.

use std::sync::Arc;

use super::{create::Outcome, cut::Planned};
use crate::{
    kube::error::ApiError,
    model::{
        capability::Content,
        error::ModelError,
        failure::Failure,
        id::{VolumeId, random_token},
        label::Label,
        record::{Record, Storage},
        size::Bytes,
    },
    node::{
        Node,
        error::{NodeError, Result},
        marks::{Mark, MarkState},
        pool::NamedPool,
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

impl Node {
    pub(super) async fn copy_local(
        self: &Arc<Self>,
        record: &mut Record,
        source: &VolumeId,
        content: Content,
    ) -> Result<Outcome> {
        let (pool, id) = (&self.pools.of(record)?, record.id().clone());
        let finished =
            self.marks.read(&id).await?.filter(|mark| matches!(mark.state, MarkState::Closed | MarkState::Formatting));
        if let (None, Some(mark)) = (record.status.cut_at, finished) {
            // etcd has taken the record back in time, and the copy may be in use.
            let status = pool.admit().await.status(Some(&id)).await?;
            let stored = status.volume.as_ref().filter(|stored| stored.nonce == mark.nonce);
            self.declare(record, pool.allocation(&status, stored.ok_or_else(|| super::create::mark_lost(&id))?.size))
                .await?;
            self.save(record, |record| record.status.cut_at = Some(now())).await?;
        }
        if record.status.cut_at.is_none() {
            let mut members = self.members_of(record).await?;
            let outcome = self.cut_together(&mut members).await;
            *record = members.swap_remove(0);
            match outcome {
                Err(error) if self.tasks.is_stopping() || can_pass(&error) => return Err(error),
                Err(error) => return Ok(Outcome::Refused(error)),
                Ok(()) => {}
            }
        }

        let mark = self.marks.read(&id).await?.ok_or_else(|| super::create::mark_lost(&id))?;
        // A mirror's snapshot may have been cut under a kernel that had to suspend its source.
        let is_unfilled = |found: &LabelledVolume| found.label.volume_id == id && found.label.unfinished;
        let apart = is_apart(record) || is_grouped(record) && pool.storage.inventory().await?.iter().any(is_unfilled);
        let (copying, mut outcome) = (pool.storage.copying(apart), Outcome::Made);
        if mark.state == MarkState::Filling {
            let filled = match copying {
                CopyMethod::ThroughSnapshot => {
                    pool.storage.fill(source, &id, record.size(), content, &self.stop_for(&id)).await
                }
                CopyMethod::Shared | CopyMethod::WholeFile => Ok(()),
            };
            match filled {
                Err(lost @ StorageError::CopyLost { .. }) => {
                    // A snapshot's record outlives its failure, but need not hold the space.
                    pool.storage.remove(&id, &self.stop_at_shutdown()).await?;
                    outcome = Outcome::Refused(lost.into());
                }
                filled => {
                    filled?;
                    if content == Content::Btrfs && !id.key().kind.is_snapshot() {
                        filesystem::renew_btrfs_id(&*pool.storage, &id).await?;
                    }
                    if copying == CopyMethod::ThroughSnapshot {
                        pool.storage.set_unfinished(&id, false).await?;
                    }
                    self.marks.write(&id, Mark { state: MarkState::Closed, ..mark }).await?;
                }
            }
        }
        if copying == CopyMethod::ThroughSnapshot {
            pool.storage.tidy(&id).await?;
        }
        pool.refresh().await.map(|()| outcome)
    }

    /// The record, and after it the rest of its group.
    async fn members_of(&self, record: &Record) -> Result<Vec<Record>> {
        let mut members = vec![record.clone()];
        let Some(group) = &record.spec.group else { return Ok(members) };
        members.extend(
            self.store.list(Selection::Group(&group.id)).await?.into_iter().filter(|other| other.id() != record.id()),
        );
        if members.len() != usize::from(group.members) || members.iter().any(Record::is_doomed) {
            // The controller is still writing the group's records, or is about to take them all back.
            return Err(ApiError::Conflict(format!("group {}", group.id)).into());
        }
        Ok(members)
    }

    async fn cut_together(self: &Arc<Self>, members: &mut [Record]) -> Result<()> {
        // The time is written only after every member is cut, so one that has it speaks for all that took part.
        let mut cut_at = members.iter().find_map(|member| member.status.cut_at);
        if cut_at.is_some() && members.iter().any(|member| member.status.allocation.is_none()) {
            return Err(ModelError::wrong_use(members[0].id(), "the rest of its group was cut without it").into());
        }
        if cut_at.is_none() {
            let mut sources: Vec<String> =
                members.iter().filter_map(|member| member.spec.source.clone().map(String::from)).collect();
            sources.sort();
            let mut locks = Vec::new();
            for source in sources {
                locks.push(self.locks.acquire(&source).await?);
            }
            let (mut planned, count) = (Vec::new(), members.len());
            for (index, member) in members.iter_mut().enumerate() {
                planned.extend(self.plan(member, count - index).await?);
            }
            self.cut_planned(planned).await?;
            cut_at = Some(now());
        }
        for member in members.iter_mut().filter(|member| member.status.cut_at.is_none()) {
            self.save(member, |member| (member.status.cut_at, member.status.obstacle) = (cut_at, None)).await?;
        }
        Ok(())
    }

    /// Takes the room and writes the mark. `None` if the source was never formatted: its copy is just a new volume.
    async fn plan(self: &Arc<Self>, member: &mut Record, still_to_plan: usize) -> Result<Option<Planned>> {
        let (Some(source), &Storage::Local { content, .. }) = (member.spec.source.clone(), &member.spec.storage) else {
            return Err(ModelError::wrong_use(member.id(), "it is not a copy of a local volume").into());
        };
        let (pool, id) = (&self.pools.of(member)?, member.id().clone());
        self.discard_unfinished(pool, member).await?;
        let missing = || ModelError::NoSuchVolume(source.to_string());
        self.store.find(&source).await?.filter(Record::is_usable).ok_or_else(missing)?;

        let admission = pool.admit().await;
        let status = admission.status_for(Some(&source), id.key().kind.is_snapshot().then_some(&source)).await?;
        let original = status.volume.clone().ok_or_else(missing)?;
        let source_mark = self.marks.read(&source).await?.filter(|mark| mark.nonce == original.nonce);
        if source_mark.is_some_and(|mark| matches!(mark.state, MarkState::Blank | MarkState::Formatting)) {
            drop(admission);
            return match self.create_local(member, content).await? {
                Outcome::Made => Ok(None),
                Outcome::Refused(error) => Err(ModelError::Reported(error.fault()).into()),
            };
        }

        let (grouped, unit) = (is_grouped(member), status.space.unit);
        let copying = pool.storage.copying(is_apart(member));
        let size = member.spec.size.resolve(unit, original.size)?;
        let reserve = member.spec.settings.reserve_for(size);
        admission.check_room(&status, size.plus(reserve))?;
        // A thin pool holds a split clone's temporary snapshot itself.
        let needs_scratch = pool.storage.copying(Self::suspends_source_of(member)) == CopyMethod::ThroughSnapshot;
        let scratch = if needs_scratch && !source.key().kind.is_snapshot() {
            scratch_for(&pool.name, &status, original.size, size, still_to_plan)?
        } else {
            Bytes(0)
        };

        self.declare(member, pool.allocation(&status, size)).await?;
        pool.set_aside(&id, reserve);
        let mark = self.marks.write(&id, Mark::new(MarkState::Filling, random_token())).await?;
        let label = Label { unfinished: copying == CopyMethod::ThroughSnapshot, ..self.label(member, &mark.nonce) };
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

        let (targets, live) = self.freeze_targets(&source, content, copying, grouped).await?;
        let cut = CopyRequest {
            source,
            label,
            content,
            copying,
            size,
            scratch,
            live,
            split: member.spec.settings.split,
            stop: self.stop_for(&id),
        };
        Ok(Some(Planned { pool: pool.clone(), cut, targets, room }))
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
            if !self.marks.read(id).await?.is_some_and(unused) {
                return Err(super::create::mark_lost(id));
            }
        }
        Ok(pool.storage.remove(id, &self.stop_for(id)).await.map(drop)?)
    }
}

fn is_apart(record: &Record) -> bool {
    Node::suspends_source_of(record) || record.spec.settings.split
}

fn is_grouped(record: &Record) -> bool {
    record.spec.group.as_ref().is_some_and(|group| group.members > 1)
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
