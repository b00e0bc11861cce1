//! Changes a Ready volume: its size, its I/O limits, and its label.
//! A change that cannot be made is taken back out of the record, with the reason in `status.failure`.

use std::sync::Arc;

use crate::{
    model::{
        capability::Content,
        error::ModelError,
        failure::Failure,
        label::Label,
        record::{Record, Storage, Tenure},
        size::{Bytes, SizeRange},
    },
    node::{
        Node,
        error::{NodeError, Result},
    },
    storage::{
        error::StorageError,
        nfs::directory,
        stack::{
            DeviceStack, {self},
        },
    },
    work::tasks::blocking,
};

impl Node {
    pub(super) async fn revise(self: &Arc<Self>, record: &mut Record) -> Result<()> {
        let growing = record.spec.size.required > record.size();
        if !growing && record.spec.limits == record.status.limits {
            self.relabel(record, record.size(), record.spec.tenure).await?;
            return self
                .save(record, |record| (record.status.tenure, record.status.obstacle) = (record.spec.tenure, None))
                .await;
        }
        let outcome = match record.spec.storage {
            Storage::Local { content, .. } if growing => self.grow(record, record.spec.size, content).await,
            // Nothing enforces a directory's size, so there is only its label to change.
            Storage::Nfs(_) if growing => {
                let size = record.spec.size.required;
                self.relabel(record, size, record.status.tenure).await.map(|()| size)
            }
            _ => self.apply_limits(record).await.map(|()| record.size()),
        };
        let outcome = match outcome {
            Err(NodeError::Storage(StorageError::NoRoom { pool, needed, available })) => Err(ModelError::CannotGrow {
                volume: record.id().to_string(),
                problem: format!("it needs {needed} more and pool {pool} has {available} available"),
            }
            .into()),
            Err(error)
                if !matches!(
                    error,
                    NodeError::Model(ModelError::CannotGrow { .. })
                        | NodeError::Model(ModelError::SizeOutOfRange { .. })
                        | NodeError::Model(ModelError::Invalid { .. })
                ) =>
            {
                return Err(error);
            }
            outcome => outcome,
        };
        self.save(record, |record| {
            record.status.obstacle = None;
            record.status.failure = outcome.as_ref().err().map(Failure::fault);
            match (outcome, &mut record.status.allocation) {
                (Ok(size), Some(allocation)) if growing => allocation.size = size,
                (Ok(_), _) if !growing => record.status.limits = record.spec.limits,
                _ if growing => record.spec.size = SizeRange { required: record.size(), limit: None },
                _ => record.spec.limits = record.status.limits,
            }
        })
        .await
    }

    async fn relabel(&self, record: &Record, size: Bytes, tenure: Tenure) -> Result<()> {
        let id = record.id().clone();
        match &record.spec.storage {
            _ if !record.is_managed() => Ok(()),
            Storage::Local { .. } => {
                self.pools.of(record)?.storage.set_tenure(&id, tenure).await.map_err(NodeError::from)
            }
            Storage::Nfs(nfs) => {
                let _lock = self.lock_label(&id).await?;
                let change = move |label| Label { size: Some(size), tenure, ..label };
                self.exports
                    .with_root(nfs, move |root, nfs| directory::relabel(root, nfs, &id, change))
                    .await
                    .map_err(NodeError::from)
            }
        }
    }

    pub(super) async fn grow(self: &Arc<Self>, record: &Record, wanted: SizeRange, content: Content) -> Result<Bytes> {
        // A pass takes it that there are zeros past the end of its source.
        let content = if record.spec.intake.is_some() { Content::Block } else { content };
        let (pool, id) = (&self.pools.of(record)?, record.id());
        pool.storage.tidy(id).await?;
        let admission = pool.admit().await;
        let status = admission.status(Some(id)).await?;
        let current = status.volume.as_ref().ok_or_else(|| ModelError::NoSuchVolume(id.to_string()))?.size;
        let size = wanted.resolve(status.space.unit, current)?;
        if size > current {
            let more = size.minus(current);
            admission.check_room(&status, more.plus(record.spec.settings.reserve_for(more))).map_err(|error| {
                match error {
                    NodeError::Storage(StorageError::PoolUnusable { .. }) => {
                        ModelError::CannotGrow { volume: id.to_string(), problem: error.to_string() }.into()
                    }
                    other => other,
                }
            })?;
        }
        let room = admission.reserve(size.minus(current));
        drop(admission);
        pool.storage.grow(id, size, content, &self.stop_for(id)).await?;
        drop(room);
        stack::grow(id).await?;
        if id.is_share() {
            self.expand_share(id).await?;
        }
        tracing::info!(volume = %id, %size, "grown");
        pool.refresh().await.map(|()| size)
    }

    /// A volume that is not attached gets its limits when it is staged.
    async fn apply_limits(&self, record: &Record) -> Result<()> {
        let (throttle, id, limits) = (self.throttle.clone(), record.id().clone(), record.spec.limits);
        Ok(blocking(move || {
            DeviceStack::find(&id)?.map_or_else(|| throttle.check(&limits), |stack| throttle.set(stack.top(), &limits))
        })
        .await?)
    }
}
