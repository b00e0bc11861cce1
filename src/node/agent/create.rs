//! Takes a record from Pending to Ready, or to Failed.

use crate::{
    backend::{Label, Residue, Survey, nfs::directory},
    host::{filesystem::mkfs_tool, zero},
    model::{
        capability::Content,
        error::{Error, IoContext, Result},
        id::random_token,
        nfs::NfsDirectory,
        record::{Allocation, Phase, Record, State, Storage},
        size::Bytes,
    },
    node::{
        Node,
        marks::{Mark, MarkState},
        pools::{Admission, NamedPool},
    },
    work::blocking,
};

enum Outcome {
    Made,
    /// It cannot be made, and a fresh look has shown that nothing of it exists.
    Refused(Error),
}

impl Node {
    pub(super) async fn create(&self, record: &mut Record) -> Result<()> {
        let outcome = match record.spec.storage.clone() {
            Storage::Local { content, .. } => self.create_local(record, content).await,
            Storage::Nfs(directory) => self.create_directory(record, directory).await,
        };
        let refusal = match outcome {
            Ok(Outcome::Made) => {
                tracing::info!(volume = %record.id(), name = record.spec.volume_name, size = %record.size(), "created");
                return self
                    .save(record, |record| (record.status.phase, record.status.obstacle) = (Phase::Ready, None))
                    .await;
            }
            Ok(Outcome::Refused(error)) => error,
            Err(error @ (Error::Conflict(_) | Error::Store { .. })) => return Err(error),
            Err(error) if record.status.allocation.is_none() => error,
            Err(error) => return Err(error),
        };
        self.save(record, |record| record.fail(&refusal)).await
    }

    /// Once this write lands, and not before, there may be storage to remove.
    async fn declare(&self, record: &mut Record, allocation: Allocation) -> Result<()> {
        if record.status.allocation.is_some() {
            return Ok(());
        }
        let allocation = Some(allocation);
        self.save(record, |record| (record.status.phase, record.status.allocation) = (Phase::Creating, allocation))
            .await
    }

    async fn create_directory(&self, record: &mut Record, directory: NfsDirectory) -> Result<Outcome> {
        if record.status.allocation.is_none() {
            let size = record.spec.size.resolve(Bytes(1), Bytes(1))?;
            self.exports.with_root(&directory, directory::prepare).await?;
            self.declare(record, Allocation { pool: None, pool_identity: None, size }).await?;
        }
        let label = Label::new(&self.installation, record, "");
        match self
            .exports
            .with_root(&directory, move |root, directory| directory::create(root, directory, &label))
            .await
        {
            Err(refusal @ Error::NotOurs { .. }) => {
                // The path is not this volume's, so its removal must not even look there.
                record.status.allocation = None;
                Ok(Outcome::Refused(refusal))
            }
            outcome => outcome.map(|()| Outcome::Made),
        }
    }

    async fn create_local(&self, record: &mut Record, content: Content) -> Result<Outcome> {
        if let Some(mkfs) = mkfs_tool(content) {
            blocking(move || mkfs.locate()).await?;
        }
        let (pool, id) = (self.pools.of(record)?, record.id().clone());
        let admission = pool.admit().await;
        let survey = admission.survey(Some(&id)).await?;
        let mark = if let Some(stored) = &survey.volume {
            self.declare(record, pool.allocation(&survey, stored.size)).await?;
            let mark = self.marks.read(&id).await?.filter(|mark| mark.nonce == stored.nonce);
            mark.ok_or_else(|| Error::not_ours(format!("volume {id}"), "its format mark is lost, so it may hold data"))?
        } else {
            let size = record.spec.size.resolve(survey.space.unit, content.minimum_size())?;
            if let Err(refusal) = admission.check_room(&survey, size) {
                return Ok(Outcome::Refused(refusal));
            }
            self.declare(record, pool.allocation(&survey, size)).await?;
            let mark = self.first_mark(record, content, survey.residue).await?;
            if let Err(error) = pool.storage.allocate(&Label::new(&self.installation, record, &mark.nonce), size).await
            {
                return failed_allocation(&admission, record, error).await;
            }
            admission.took(&survey, size);
            mark
        };
        drop(admission);
        if mark.state == MarkState::Filling {
            self.scrub(pool, record, content, &survey).await?;
            self.marks.write(&id, empty_state(content), &mark.nonce).await?;
        }
        Ok(Outcome::Made)
    }

    async fn first_mark(&self, record: &Record, content: Content, residue: Residue) -> Result<Mark> {
        let state = if residue == Residue::None { empty_state(content) } else { MarkState::Filling };
        // An lvcreate that outlived a killed agent may yet finish, with the nonce that it was given.
        match self.marks.read(record.id()).await?.filter(|mark| mark.state == state) {
            Some(mark) => Ok(mark),
            None => self.marks.write(record.id(), state, &random_token()).await,
        }
    }

    /// A pod can read every byte of a block volume. A filesystem shows only what was written through it,
    /// so there it is enough that no old signature is left.
    async fn scrub(&self, pool: &NamedPool, record: &Record, content: Content, survey: &Survey) -> Result<()> {
        let (id, device) = (record.id().clone(), pool.storage.attach(record.id()).await?);
        let whole = content == Content::Block && survey.residue != Residue::None;
        let (store, tasks) = (self.store.clone(), self.tasks.clone());
        blocking(move || {
            let _pin = device.pin(&id)?;
            let size = device.size()?;
            let ranges = if whole { [0..size.0, 0..0] } else { zero::edges(size) };
            let unwanted = || store.cache().get(id.key()).is_some_and(|record| record.spec.state == State::Doomed);
            zero::fill(&device.path(), &ranges, || unwanted() || whole && tasks.is_stopping())
                .doing(format_args!("zero {device}"))
        })
        .await
    }
}

fn empty_state(content: Content) -> MarkState {
    if content == Content::Block { MarkState::Closed } else { MarkState::Blank }
}

/// A command that failed may still have made the volume, and then the next attempt finishes it.
async fn failed_allocation(admission: &Admission<'_>, record: &Record, error: Error) -> Result<Outcome> {
    match admission.survey(Some(record.id())).await {
        Ok(survey) if survey.volume.is_none() => {
            // Another node may do better, and only this reason lets the scheduler try one.
            let error = match error {
                Error::Command { .. } | Error::Io { .. } => {
                    Error::PoolUnusable { pool: record.pool().unwrap_or_default().into(), problem: error.to_string() }
                }
                other => other,
            };
            Ok(Outcome::Refused(admission.check_room(&survey, record.size()).err().unwrap_or(error)))
        }
        _ => Err(error),
    }
}
