//! Snapshots, restores and clones within a pool. Runs in the reconciler, on the pool's node.
//!
//! A snapshot of the source first fixes the copy's point in time, and the copy is then filled from that snapshot. Until
//! the record has `cutAt`, whatever exists of the copy is thrown away and made again.

mod fill;
mod freeze;
mod plan;
mod rules;

use std::{path::PathBuf, sync::Arc};

use self::{
    fill::fill,
    freeze::{Overruns, snapshot_planned},
    plan::plan,
};
use super::{
    next::CopyStep,
    outcome::Outcome,
    writes::{declare, save},
};
use crate::{
    model::{capability::Content, error::ModelError, failure::Failure, id::VolumeId, record::Record},
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        marks::mark::mark_lost,
        mounter::ledger::Ledger,
        pools::{admission::admit, pool::NamedPool},
    },
    storage::error::StorageError,
    store::{Selection, Store},
    work::clock::now,
};

pub(super) struct Copier {
    cx: Arc<NodeContext>,
    ledger: Arc<Ledger>,
    /// Where the notes on frozen filesystems and suspended devices are.
    freeze_notes: PathBuf,
    overruns: Overruns,
}

impl Copier {
    pub fn new(cx: Arc<NodeContext>, ledger: Arc<Ledger>, freeze_notes: PathBuf) -> Self {
        Self { cx, ledger, freeze_notes, overruns: Overruns::default() }
    }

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
            CopyStep::Recognise { nonce } => recognise(&*self.cx.store, pool, record, &nonce).await?,
            CopyStep::Snapshot => {
                let Some(mut members) = members_of(&*self.cx.store, record).await? else { return Ok(Outcome::Later) };
                let outcome = self.snapshot_together(&mut members).await;
                *record = members.swap_remove(0);
                match outcome {
                    Err(error) if self.cx.tasks.is_stopping() || is_retryable(&error) => return Err(error),
                    Err(error) => return Ok(Outcome::Refused(error)),
                    Ok(()) => {}
                }
            }
            CopyStep::Fill => {}
        }
        fill(&self.cx, pool, record, source, content).await
    }

    /// Takes the snapshots of all `members` at one point in time, and writes that time into their records.
    async fn snapshot_together(&self, members: &mut [Record]) -> Result<()> {
        // The time is written only after every snapshot is taken, so one member with it speaks for all that took part.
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
            let legs = self.current_legs(members).await?;
            let (mut planned, count) = (Vec::new(), members.len());
            for (index, member) in members.iter_mut().enumerate() {
                planned.extend(plan(&self.cx, &self.ledger, member, count - index).await?);
            }
            snapshot_planned(&*self.cx.store, &self.freeze_notes, &self.overruns, planned).await?;
            if !legs.is_empty() && self.current_legs(members).await? != legs {
                return Err(ModelError::Waiting("its source's leg on this node to stay current".into()).into());
            }
            cut_at = Some(now());
        }
        for member in members.iter_mut().filter(|member| member.status.cut_at.is_none()) {
            let taken = |member: &mut Record| {
                member.status.cut_at = cut_at;
                member.status.obstacle = None;
            };
            save(&*self.cx.store, member, taken).await?;
        }
        Ok(())
    }

    /// The epochs since which the members' replicated sources have been current on this node. Fails if one is not: its copy
    /// would lack acknowledged writes.
    async fn current_legs(&self, members: &[Record]) -> Result<Vec<i64>> {
        let mut epochs = Vec::new();
        let sources = members.iter().filter_map(|member| member.identity.source.as_ref());
        for id in sources.filter(|id| self.cx.replicas.is_some() && !id.is_snapshot()) {
            let Some(source) = self.cx.store.find(id).await? else { continue };
            self.cx.check_not_outdated(&source)?;
            let Some(members) = source.members() else { continue };
            let own = members.leg(&self.cx.name).ok_or_else(|| ModelError::NoSuchVolume(id.to_string()))?;
            if !own.is_current() {
                return Err(ModelError::Waiting(format!("the leg of {id} on this node to be current")).into());
            }
            epochs.push(own.since);
        }
        Ok(epochs)
    }
}

/// Whether the failure says nothing about whether the copy can be made.
fn is_retryable(error: &NodeError) -> bool {
    error.is_transient()
        || matches!(
            error,
            NodeError::Model(ModelError::NotOurs { .. }) | NodeError::Storage(StorageError::PoolUnusable { .. })
        )
}

/// Writes into the record that a finished copy, whose mark has `nonce`, exists.
async fn recognise(store: &dyn Store, pool: &NamedPool, record: &mut Record, nonce: &str) -> Result<()> {
    let status = admit(pool).await.status(Some(record.id())).await?;
    let stored = status.volume.as_ref().filter(|stored| stored.nonce == nonce);
    let size = stored.ok_or_else(|| mark_lost(record.id()))?.size;
    declare(store, record, pool.allocation(&status, size)).await?;
    save(store, record, |record| record.status.cut_at = Some(now())).await
}

/// The record, and after it the rest of its group. `None` while the group is not whole.
async fn members_of(store: &dyn Store, record: &Record) -> Result<Option<Vec<Record>>> {
    let mut members = vec![record.clone()];
    let Some(group) = &record.identity.group else { return Ok(Some(members)) };
    let listed = store.list(Selection::Group(&group.id)).await?;
    members.extend(listed.into_iter().filter(|other| other.id() != record.id()));
    // The controller may still be writing the group's records, or be about to take them all back.
    let is_whole = members.len() == usize::from(group.members) && !members.iter().any(Record::is_doomed);
    Ok(is_whole.then_some(members))
}
