//! Carries out the passes of a volume's intake: for a copy from another pool or from a backup, a move, a mirror or a revert.
//! Runs in the reconciler, on the node that receives the data.
//!
//! Only the volume's format mark permits the writing, whatever its record says.

pub(super) mod cancel;
pub mod fetch;
mod last_changes;
mod receive;
mod restore;
mod turns;

use std::sync::Arc;

use self::{fetch::Fetcher, last_changes::fetch_last_changes};
use super::{
    allocate::allocate,
    outcome::Outcome,
    writes::{amend_during_pass, save},
};
use crate::{
    model::{
        capability::Content,
        error::ModelError,
        failure::{Failure, Reason},
        id::VolumeId,
        intake::{Pass, Progress, Role},
        record::{Record, placement::Storage, status::Phase},
        size::Bytes,
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        marks::{
            Marks,
            mark::{Mark, MarkState, mark_lost},
            rules::{Overwriting, overwriting},
        },
        mounter::unmount::Unmounter,
        pools::{admission::admit, pool::NamedPool},
    },
    storage::{error::StorageError, filesystem, pool_status::StoredVolume},
    store::Store,
    work::clock,
};

pub(super) struct IntakeRunner {
    pub cx: Arc<NodeContext>,
    pub unmounter: Arc<Unmounter>,
    pub fetcher: Fetcher,
}

impl IntakeRunner {
    /// Makes a restore or a clone whose source is in another pool or in a bucket. The copy is Ready only once it is whole.
    pub(super) async fn copy_from_other_pool(&self, record: &mut Record, content: Content) -> Result<Outcome> {
        if let refused @ Outcome::Refused(_) = allocate(&self.cx, record, content).await? {
            return Ok(refused);
        }
        let from = record.pass().and_then(|pass| pass.from.clone()).ok_or(ModelError::Missing("a pass"))?;
        if record.status.cut_at.is_none() {
            // Creating is written first: the deletion of the source either shows here, or will wait for this copy.
            if record.restoring().is_none()
                && !self.cx.store.find(&from).await?.is_some_and(|source| source.is_usable())
            {
                return Ok(Outcome::Refused(ModelError::NoSuchSnapshot(from.to_string()).into()));
            }
            save(&*self.cx.store, record, |record| record.status.cut_at = Some(clock::now())).await?;
        }

        match self.run_pass(record).await {
            Ok(()) if record.status.phase == Phase::Ready => Ok(Outcome::Made),
            Ok(()) => Ok(Outcome::Later),
            Err(error) if is_hopeless(&error) && is_filling(&self.cx.marks, record.id()).await? => {
                Ok(Outcome::Refused(error))
            }
            Err(error) => Err(error),
        }
    }

    /// Runs the pass that is due, if any. The caller holds the volume's lock.
    pub(super) async fn run_pass(&self, record: &mut Record) -> Result<()> {
        let Some(pass) = record.passes().due().cloned() else { return Ok(()) };
        let (pool, id) = (&self.cx.pools.of(record)?, record.id().clone());
        if pass.role == Role::Fenced && pass.from.is_none() {
            // Staging reads the record under the same lock, so no mount can follow.
            self.unmounter.release_unused(&id).await?;
            return end_pass(&*self.cx.store, record, &pass, false).await;
        }
        let status = admit(pool).await.status(Some(&id)).await?;
        let stored = status.volume.ok_or_else(|| ModelError::NoSuchVolume(id.to_string()))?;
        let Some(mut mark) = self.open_mark(pool, record, &pass, stored).await? else {
            return end_pass(&*self.cx.store, record, &pass, true).await;
        };
        if pass.from.is_some() {
            mark = self.cx.marks.write(&id, Mark { state: MarkState::Filling, ..mark }).await?;
            let fetched = if pass.role == Role::Fenced && record.mirror().is_some() {
                Box::pin(fetch_last_changes(&self.cx, &self.fetcher, record, &pass, status.has_residue)).await
            } else {
                self.fetcher.fetch(record, &pass, status.has_residue).await
            };
            if let Some(lost) = fetched.as_ref().err().filter(|error| error.reason() == Reason::NotFound) {
                let fault = lost.fault();
                let note = |record: &mut Record| {
                    if !record.is_doomed() {
                        record.status.failure = Some(fault.clone());
                    }
                };
                amend_during_pass(&*self.cx.store, record, &pass.token, note).await?;
            }
            if fetched? {
                mark = self.cx.marks.write(&id, Mark { state: MarkState::Blank, ..mark }).await?;
            }
        }
        if pass.role == Role::Last {
            close(&self.cx.marks, pool, record, mark).await?;
        }
        end_pass(&*self.cx.store, record, &pass, pass.role == Role::Last).await
    }

    /// Returns the mark that permits the pass to write, reopening it if need be. `None` if the volume is closed, and
    /// stays so: the last pass has ended, and the record has not kept up.
    async fn open_mark(
        &self,
        pool: &NamedPool,
        record: &Record,
        pass: &Pass,
        stored: StoredVolume,
    ) -> Result<Option<Mark>> {
        let (id, permission) = (record.id(), record.intake().and_then(|intake| intake.reopened_at));
        let found = self.cx.marks.read(id).await?.filter(|mark| mark.nonce == stored.nonce);
        let state = match overwriting(found, &stored, permission, pass.role) {
            Overwriting::Open(mark) => return Ok(Some(mark)),
            Overwriting::Closed => return Ok(None),
            Overwriting::Unmarked => return Err(mark_lost(id)),
            Overwriting::Reopen(state) => state,
        };
        self.unmounter.release_unused(id).await?;
        pool.storage.set_unfinished(id, true).await?;
        self.cx.marks.write(id, Mark { reopened_at: permission, ..Mark::new(state, stored.nonce) }).await.map(Some)
    }
}

/// Whether another try on this node would end the same way. A broken link may mend.
fn is_hopeless(error: &NodeError) -> bool {
    matches!(error, NodeError::Storage(StorageError::NoRoom { .. } | StorageError::CopyLost { .. }))
        || matches!(error.reason(), Reason::NotFound | Reason::Invalid | Reason::OutOfRange)
        || matches!(error, NodeError::Model(ModelError::Reported(fault)) if fault.reason == Reason::Exhausted)
}

async fn is_filling(marks: &Marks, id: &VolumeId) -> Result<bool> {
    Ok(marks.read(id).await?.is_some_and(|mark| mark.state == MarkState::Filling))
}

/// Ends the filling of a volume, first in its label and then in its mark.
async fn close(marks: &Marks, pool: &NamedPool, record: &Record, mark: Mark) -> Result<()> {
    let (id, is_blank) = (record.id(), mark.state == MarkState::Blank);
    let is_btrfs = matches!(record.placement.storage, Storage::Local { content: Content::Btrfs, .. });
    if !is_blank && is_btrfs && record.encryption().is_none() {
        filesystem::renew_btrfs_id(&*pool.storage, id).await?;
    }
    pool.storage.set_unfinished(id, false).await?;
    let state = if is_blank { MarkState::Blank } else { MarkState::Closed };
    // A moved or reverted volume, or a promoted mirror, replaces one that pods have used. So it is never removed as
    // unused, and mounts even if it cannot grow.
    let is_replacement = !is_blank && (record.identity.source.is_none() || record.is_reverting());
    let closed = Mark { state, staged: is_replacement, fitted: is_replacement.then_some(Bytes(0)), ..mark };
    marks.write(id, closed).await.map(drop)
}

/// Writes that the pass has ended. A pass that has been replaced meanwhile is not noted, and its successor runs.
async fn end_pass(store: &dyn Store, record: &mut Record, pass: &Pass, is_closed: bool) -> Result<()> {
    let reached = record.passes().progress().cloned().unwrap_or_default();
    let end = |record: &mut Record| {
        if record.is_doomed() {
            return;
        }
        record.status.progress = Some(Progress { pass: pass.token.clone(), done: true, ..reached.clone() }.into());
        record.status.obstacle = None;
        record.status.failure = None;
        if is_closed {
            record.edit_volume(|volume| volume.intake = None);
            record.status.phase = Phase::Ready;
        }
    };
    amend_during_pass(store, record, &pass.token, end).await?;
    tracing::info!(volume = %record.id(), read = reached.read.0, sent = reached.sent.0, is_closed, "a pass has ended");
    Ok(())
}
