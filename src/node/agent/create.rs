//! Takes a record from Pending to Ready, or to Failed.

use std::sync::Arc;

use super::strays::Place;
use crate::{
    host::{
        error::{HostError, IoContext},
        zero,
    },
    model::{
        capability::Content,
        error::ModelError,
        failure::Failure,
        id::{VolumeId, random_token},
        label::Label,
        record::{Allocation, Phase, Record, Storage},
    },
    node::{
        Node,
        error::{NodeError, Result},
        marks::{Mark, MarkState},
        pool::{Admission, NamedPool},
    },
    storage::{error::StorageError, filesystem::mkfs_tool, pool_status::PoolStatus, stack::DeviceStack},
    work::tasks::blocking,
};

pub(super) enum Outcome {
    Made,
    /// It cannot be made, and whatever exists of it holds nobody's data.
    Refused(NodeError),
}

impl Node {
    pub(super) async fn create(self: &Arc<Self>, record: &mut Record) -> Result<()> {
        let (throttle, limits) = (self.throttle.clone(), record.spec.limits);
        let enforceable = if limits.is_empty() { Ok(()) } else { blocking(move || throttle.check(&limits)).await };
        self.learn_cluster().await;
        if record.key().kind.is_local()
            && let Ok(pool) = self.pools.of(record)
            && let Some(objection) = self.namesake_in(Place::Pool(&pool), record).await?
        {
            return self.save(record, |record| record.fail(&objection)).await;
        }
        let outcome = match (enforceable, record.spec.storage.clone(), record.spec.source.clone()) {
            (Err(error), ..) => Err(error.into()),
            _ if let Some(origin) = record.spec.origin.clone() => self.import(record, &origin).await,
            (_, Storage::Local { content, .. }, None) => self.create_local(record, content).await,
            (_, Storage::Local { content, .. }, Some(_)) if record.spec.intake.is_some() => {
                self.copy_from_afar(record, content).await
            }
            (_, Storage::Local { content, .. }, Some(source)) => self.copy_local(record, &source, content).await,
            (_, Storage::Nfs(directory), _) => self.create_directory(record, directory).await,
        };
        let refusal = match outcome {
            Ok(Outcome::Made) => {
                tracing::info!(volume = %record.id(), name = record.spec.volume_name, size = %record.size(), "created");
                return self
                    .save(record, |record| {
                        (record.status.phase, record.status.limits, record.status.obstacle) =
                            (Phase::Ready, limits, None);
                    })
                    .await;
            }
            Ok(Outcome::Refused(error)) => error,
            Err(error) if record.status.allocation.is_none() && !error.is_transient() => error,
            Err(error) => return Err(error),
        };
        self.save(record, |record| record.fail(&refusal)).await
    }

    /// Once this write lands, and not before, there may be storage to remove.
    pub(super) async fn declare(&self, record: &mut Record, allocation: Allocation) -> Result<()> {
        if record.status.allocation.as_ref() == Some(&allocation) {
            return Ok(());
        }
        let allocation = Some(allocation);
        self.save(record, |record| (record.status.phase, record.status.allocation) = (Phase::Creating, allocation))
            .await
    }

    pub(super) async fn create_local(&self, record: &mut Record, content: Content) -> Result<Outcome> {
        if let Some(mkfs) = mkfs_tool(content) {
            blocking(move || mkfs.locate()).await?;
        }
        let (pool, id) = (&self.pools.of(record)?, record.id().clone());
        let (earlier, is_filled_later) = (self.marks.read(&id).await?, record.spec.intake.is_some());
        let size_in = |status: &PoolStatus| record.spec.size.resolve(status.space.unit, content.minimum_size());
        let admission = pool.admit().await;
        // The allocation and the mark both come before any storage, so with neither there is none to look for.
        let is_new = record.status.allocation.is_none() && earlier.is_none();
        let needed = |status: &PoolStatus| {
            size_in(status).ok().filter(|_| is_new).map(|size| size.plus(record.spec.settings.reserve_for(size)))
        };
        let status = match admission.recent_status(needed).await {
            Some(status) => status,
            None => admission.status(Some(&id)).await?,
        };
        let mark = if let Some(stored) = &status.volume {
            drop(admission);
            self.declare(record, pool.allocation(&status, stored.size)).await?;
            earlier.filter(|mark| mark.nonce == stored.nonce).ok_or_else(|| mark_lost(&id))?
        } else {
            let size = size_in(&status)?;
            let reserve = record.spec.settings.reserve_for(size);
            if let Err(refusal) = admission.check_room(&status, size.plus(reserve)) {
                return Ok(Outcome::Refused(refusal));
            }
            let permit = admission.into_permit(size.plus(reserve)).await;
            self.declare(record, pool.allocation(&status, size)).await?;
            let state = if status.has_residue || is_filled_later { MarkState::Filling } else { empty_state(content) };
            // An lvcreate that outlived a killed agent may yet finish, with the nonce that it was given.
            let mark = match earlier.filter(|mark| mark.state == state) {
                Some(mark) => mark,
                None => self.marks.write(&id, Mark::new(state, random_token())).await?,
            };
            let label = Label {
                unfinished: is_filled_later || mark.state == MarkState::Filling && content == Content::Block,
                ..self.label(record, &mark.nonce)
            };
            if let Err(error) = pool.storage.allocate(&label, size).await {
                drop(permit);
                return failed_allocation(&pool.admit().await, record, error.into()).await;
            }
            pool.set_aside(&id, reserve);
            permit.finish();
            mark
        };
        if mark.state == MarkState::Filling && !is_filled_later {
            self.scrub(pool, &id, content).await?;
            if content == Content::Block {
                pool.storage.set_unfinished(&id, false).await?;
            }
            self.marks.write(&id, Mark { state: empty_state(content), ..mark }).await?;
        }
        Ok(Outcome::Made)
    }

    /// A pod can read every byte of a block volume. A filesystem shows only what was written through it,
    /// so there it is enough that no old signature is left.
    async fn scrub(&self, pool: &NamedPool, id: &VolumeId, content: Content) -> Result<()> {
        let (stack, stop) = (DeviceStack::open(&*pool.storage, id).await?, self.stop_for(id));
        Ok(blocking(move || {
            let device = stack.raw();
            let size = device.size()?;
            let ranges = if content == Content::Block { [0..size, 0..0] } else { zero::edges(size) };
            zero::fill(&device.open_for_writing()?, &ranges, &stop).doing(format_args!("zero {device}"))
        })
        .await?)
    }
}

pub(super) fn mark_lost(id: &VolumeId) -> NodeError {
    ModelError::not_ours(format!("volume {id}"), "its format mark is lost, so it may hold data").into()
}

fn empty_state(content: Content) -> MarkState {
    if content == Content::Block { MarkState::Closed } else { MarkState::Blank }
}

/// A command that failed may still have made the volume, and then the next attempt finishes it.
async fn failed_allocation(admission: &Admission<'_>, record: &Record, error: NodeError) -> Result<Outcome> {
    match admission.status(Some(record.id())).await {
        Ok(status) if status.volume.is_none() => {
            // Another node may do better, and only this reason lets the scheduler try one.
            let error = match error {
                NodeError::Host(HostError::Command { .. }) | NodeError::Host(HostError::Io { .. }) => {
                    StorageError::PoolUnusable {
                        pool: record.pool().unwrap_or_default().into(),
                        problem: error.to_string(),
                    }
                    .into()
                }
                other => other,
            };
            Ok(Outcome::Refused(admission.check_room(&status, record.size()).err().unwrap_or(error)))
        }
        _ => Err(error),
    }
}
