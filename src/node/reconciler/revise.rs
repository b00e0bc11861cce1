//! Changes a Ready volume: its size, its I/O limits, and its label.
//! A change that cannot be made is taken back out of the record, with the reason in `status.failure`.

use std::sync::Arc;

use super::grow::grow;
use crate::{
    model::{
        claim::Tenure,
        error::ModelError,
        failure::Failure,
        label::Label,
        record::{Record, placement::Storage},
        size::Bytes,
        size_range::SizeRange,
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        mounter::ledger::Ledger,
    },
    storage::{error::StorageError, nfs::directory, stack::DeviceStack, throttle::Throttle},
    work::tasks::blocking,
};

pub(super) async fn revise(
    cx: &NodeContext,
    ledger: &Arc<Ledger>,
    throttle: &Throttle,
    record: &mut Record,
) -> Result<()> {
    let growing = record.desired.size.required > record.size();
    if !growing && record.limits() == record.status.limits {
        relabel(cx, record, record.size(), record.desired.tenure).await?;
        return cx
            .save(record, |record| (record.status.tenure, record.status.obstacle) = (record.desired.tenure, None))
            .await;
    }
    let outcome = match record.placement.storage {
        Storage::Local { content, .. } if growing => grow(cx, ledger, record, record.desired.size, content).await,
        // Nothing enforces a directory's size, so there is only its label to change.
        Storage::Nfs(_) if growing => {
            let size = record.desired.size.required;
            relabel(cx, record, size, record.status.tenure).await.map(|()| size)
        }
        _ => apply_limits(throttle, record).await.map(|()| record.size()),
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
    cx.save(record, |record| {
        record.status.obstacle = None;
        record.status.failure = outcome.as_ref().err().map(Failure::fault);
        match (outcome, &mut record.status.allocation) {
            (Ok(size), Some(allocation)) if growing => allocation.size = size,
            (Ok(_), _) if !growing => record.status.limits = record.limits(),
            _ if growing => record.desired.size = SizeRange { required: record.size(), limit: None },
            _ => {
                let accepted = record.status.limits;
                record.edit_volume(|volume| volume.limits = accepted);
            }
        }
    })
    .await
}

async fn relabel(cx: &NodeContext, record: &Record, size: Bytes, tenure: Tenure) -> Result<()> {
    let id = record.id().clone();
    match &record.placement.storage {
        _ if !record.is_managed() => Ok(()),
        Storage::Local { .. } => cx.pools.of(record)?.storage.set_tenure(&id, tenure).await.map_err(NodeError::from),
        Storage::Nfs(nfs) => {
            let _lock = cx.lock_label(&id).await?;
            let change = move |label| Label { size: Some(size), tenure, ..label };
            cx.exports
                .with_root(nfs, move |root, nfs| directory::relabel(root, nfs, &id, change))
                .await
                .map_err(NodeError::from)
        }
    }
}

/// A volume that is not attached gets its limits when it is staged.
async fn apply_limits(throttle: &Throttle, record: &Record) -> Result<()> {
    let (throttle, id, limits) = (throttle.clone(), record.id().clone(), record.limits());
    Ok(blocking(move || {
        DeviceStack::find(&id)?.map_or_else(|| throttle.check(&limits), |stack| throttle.set(stack.top(), &limits))
    })
    .await?)
}
