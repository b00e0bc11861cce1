//! Changes a Ready volume: its size, its I/O limits, and its label.
//! A change that cannot be made is taken back out of the record, with the reason in `status.failure`.

use std::sync::Arc;

use super::{grow::grow, writes::save};
use crate::{
    model::{
        claim::Tenure,
        error::ModelError,
        failure::{Failure, Fault},
        id::VolumeId,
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

/// One step of a revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Grow,
    SetLimits,
    /// Write the tenure into the storage's label.
    SetTenure,
}

/// Takes one step, and writes its outcome into the record.
pub(super) async fn revise(
    cx: &NodeContext,
    ledger: &Arc<Ledger>,
    throttle: &Throttle,
    record: &mut Record,
) -> Result<()> {
    let (step, size) = (next_step(record), record.stored_size());
    let outcome = match (step, &record.placement.storage) {
        (Step::Grow, &Storage::Local { content, .. }) => grow(cx, ledger, record, record.desired.size, content).await,
        // Nothing enforces a directory's size, so there is only its label to change.
        (Step::Grow, Storage::Nfs(_)) => {
            let size = record.desired.size.required;
            relabel(cx, record, size, record.status.tenure).await.map(|()| size)
        }
        (Step::SetLimits, _) => apply_limits(throttle, record).await.map(|()| size),
        // A tenure is never rejected: every failure is retried.
        (Step::SetTenure, _) => {
            relabel(cx, record, size, record.desired.tenure).await?;
            Ok(size)
        }
    };
    let outcome = match outcome {
        Ok(size) => Ok(size),
        Err(error) => Err(rejection(record.id(), error)?),
    };
    save(&*cx.store, record, |record| settle(record, step, outcome)).await
}

fn next_step(record: &Record) -> Step {
    if record.desired.size.required > record.size() {
        Step::Grow
    } else if record.limits() == record.status.limits {
        Step::SetTenure
    } else {
        Step::SetLimits
    }
}

/// Turns an error that rejects the change for good into its fault. Any other error is passed on, to be retried.
fn rejection(id: &VolumeId, error: NodeError) -> Result<Fault> {
    match error {
        NodeError::Storage(StorageError::NoRoom { pool, needed, available }) => {
            let problem = format!("it needs {needed} more and pool {pool} has {available} available");
            Ok(ModelError::CannotGrow { volume: id.to_string(), problem }.fault())
        }
        NodeError::Model(
            ModelError::CannotGrow { .. } | ModelError::SizeOutOfRange { .. } | ModelError::Invalid { .. },
        ) => Ok(error.fault()),
        _ => Err(error),
    }
}

/// Confirms a step in the record's status, or takes a rejected change back out of its spec.
/// `outcome` has the storage's size after the step.
fn settle(record: &mut Record, step: Step, outcome: Result<Bytes, Fault>) {
    record.status.obstacle = None;
    if step != Step::SetTenure {
        record.status.failure = outcome.as_ref().err().cloned();
    }
    match (step, outcome, &mut record.status.allocation) {
        (Step::Grow, Ok(size), Some(allocation)) => allocation.size = size,
        (Step::Grow, ..) => record.desired.size = SizeRange { required: record.size(), limit: None },
        (Step::SetLimits, Ok(_), _) => record.status.limits = record.limits(),
        (Step::SetLimits, Err(_), _) => {
            let accepted = record.status.limits;
            record.edit_volume(|volume| volume.limits = accepted);
        }
        (Step::SetTenure, ..) => record.status.tenure = record.desired.tenure,
    }
}

/// Writes `tenure` into the storage's label, and for a directory `size` too.
async fn relabel(cx: &NodeContext, record: &Record, size: Bytes, tenure: Tenure) -> Result<()> {
    let id = record.id().clone();
    match &record.placement.storage {
        _ if !record.is_managed() => {}
        Storage::Local { .. } => cx.pools.of(record)?.storage.set_tenure(&id, tenure).await?,
        Storage::Nfs(nfs) => {
            let _lock = cx.lock_label(&id).await?;
            let change = move |label| Label { size: Some(size), tenure, ..label };
            cx.exports.with_root(nfs, move |root, nfs| directory::relabel(root, nfs, &id, change)).await?;
        }
    }
    Ok(())
}

/// Sets the limits on the volume's device. With no device open it only checks them, and staging sets them.
async fn apply_limits(throttle: &Throttle, record: &Record) -> Result<()> {
    let (throttle, id, limits) = (throttle.clone(), record.id().clone(), record.limits());
    let apply = move || match DeviceStack::find(&id)? {
        Some(stack) => throttle.set(stack.top(), &limits),
        None => throttle.check(&limits),
    };
    Ok(blocking(apply).await?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{failure::Reason, limits::IoLimits};

    /// A volume of 32 MiB that is asked for another size, other limits and another tenure.
    fn revised() -> Record {
        Record::example().with(|record| {
            record.desired.size.required = Bytes::mib(62);
            record.edit_volume(|volume| volume.limits.read_iops = Some(100));
            record.desired.tenure.retain = true;
            record.status.obstacle = Some(String::from("an earlier failure").into());
        })
    }

    fn fault() -> Fault {
        Fault { reason: Reason::OutOfRange, message: "no".into() }
    }

    #[test]
    fn size_limits_and_tenure_are_confirmed_in_turn() {
        let mut record = revised();
        for step in [Step::Grow, Step::SetLimits, Step::SetTenure] {
            assert!(record.needs_revision());
            assert_eq!(next_step(&record), step);
            settle(&mut record, step, Ok(Bytes::mib(64)));
        }
        assert!(!record.needs_revision() && record.has_spec_of(&revised()));
        assert_eq!((record.size(), record.obstacle()), (Bytes::mib(64), None));
    }

    #[test]
    fn a_rejected_change_is_taken_back_and_its_reason_outlasts_a_new_tenure() {
        let mut record = revised();
        settle(&mut record, Step::Grow, Err(fault()));
        assert_eq!((record.desired.size.required, record.size()), (Bytes::mib(32), Bytes::mib(32)));
        assert_eq!(next_step(&record), Step::SetLimits);
        settle(&mut record, Step::SetLimits, Err(fault()));
        assert_eq!(record.limits(), IoLimits::default());
        settle(&mut record, Step::SetTenure, Ok(Bytes::mib(32)));
        assert!(!record.needs_revision());
        assert_eq!(record.status.failure, Some(fault()));
        settle(&mut record, Step::SetLimits, Ok(Bytes::mib(32)));
        assert_eq!(record.status.failure, None);
    }

    #[test]
    fn a_full_pool_rejects_growth_and_a_broken_one_only_delays_it() {
        let reason =
            |error: StorageError| rejection(Record::example().id(), error.into()).ok().map(|fault| fault.reason);
        let full = StorageError::NoRoom { pool: "fast".into(), needed: Bytes(2), available: Bytes(1) };
        assert_eq!(reason(full), Some(Reason::OutOfRange));
        assert_eq!(reason(ModelError::invalid("readIops", "no such controller").into()), Some(Reason::Invalid));
        assert_eq!(reason(StorageError::PoolUnusable { pool: "fast".into(), problem: String::new() }), None);
        assert_eq!(reason(ModelError::Waiting("a snapshot".into()).into()), None);
    }
}
