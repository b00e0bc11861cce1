//! Whether a volume is well, from what its record and its node say.

use std::sync::Arc;

use super::{
    node::PoolReport,
    record::{Phase, Record, State},
};

/// What is wrong, if anything.
pub type Ailment = Option<String>;

/// A snapshot that was cut but could not be completed. It stays, to say so, until it is deleted.
pub fn is_broken_snapshot(record: &Record) -> bool {
    record.status.phase == Phase::Failed && record.spec.state != State::Doomed
}

pub fn of_storage(record: &Record, pools: &[PoolReport], broken_snapshots: &[Arc<Record>]) -> Ailment {
    let in_pool = record.pool().and_then(|name| match pools.iter().find(|pool| pool.is_called(name)) {
        Some(pool) => pool.problem.as_ref().map(|problem| format!("pool {name}: {problem}")),
        None => Some(format!("node {} does not report pool {name}", record.spec.node)),
    });
    in_pool.or_else(|| {
        let snapshot = broken_snapshots.iter().find(|snapshot| snapshot.spec.source.as_ref() == Some(record.id()))?;
        Some(format!("snapshot {} is lost: {}", snapshot.spec.volume_name, snapshot.status.failure.as_ref()?.message))
    })
}
