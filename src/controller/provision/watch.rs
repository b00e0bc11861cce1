//! Waits for an agent. A watch wakes the call; nothing polls.

use std::{sync::Arc, time::Duration};

use tokio::{sync::mpsc, time::Instant};

use crate::{
    controller::error::{ControllerError, Result},
    model::{
        error::ModelError,
        id::RecordKey,
        record::{
            Record,
            status::{Obstacle, Phase},
        },
    },
    store::{
        Store,
        cache::{Cache, Change},
    },
};

/// How long a call waits before it answers "still working". The caller's retry joins the work again.
const CALL_TIMEOUT: Duration = Duration::from_secs(50);

/// How long it waits while the record is only in line behind others. The sidecars make a warning of any other answer.
const BURST_TIMEOUT: Duration = Duration::from_secs(280);
/// A line is moving if its agent has finished something within this time.
const MOVING_WITHIN: Duration = Duration::from_secs(30);

/// Follows one record until a deadline. Start the watch before reading the record, and no change can be missed.
pub struct Watch<'a> {
    cache: &'a Cache,
    changes: mpsc::UnboundedReceiver<Change>,
    deadline: Instant,
    deadline_in_burst: Instant,
}

impl<'a> Watch<'a> {
    pub fn start(store: &'a dyn Store, key: &RecordKey) -> Self {
        let (cache, now) = (store.cache(), Instant::now());
        Self { cache, changes: cache.follow(key), deadline: now + CALL_TIMEOUT, deadline_in_burst: now + BURST_TIMEOUT }
    }

    pub fn for_at_most(self, timeout: Duration) -> Self {
        let deadline = self.deadline.min(Instant::now() + timeout);
        Self { deadline, deadline_in_burst: deadline, ..self }
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Waits for the next change to this very volume. The change may be older than `record`.
    pub async fn next(&mut self, record: &Record) -> Result<Change> {
        loop {
            match tokio::time::timeout_at(self.deadline, self.changes.recv()).await {
                Ok(Some(change))
                    if [&change.before, &change.after].into_iter().flatten().any(|seen| seen.id() == record.id()) =>
                {
                    return Ok(change);
                }
                Ok(Some(_)) => {}
                Err(_) if let Some(later) = self.deadline_in_line(record).filter(|later| *later > self.deadline) => {
                    self.deadline = later;
                }
                _ => return Err(waiting_for_agent(record)),
            }
        }
    }

    /// Until when to wait for a record that nothing holds up but the work ahead of it.
    fn deadline_in_line(&self, record: &Record) -> Option<Instant> {
        let is_in_line = record.status.obstacle.is_none() && record.passes().progress().is_none();
        let moved_at = self.cache.progress_beside(record).filter(|_| is_in_line)?;
        Some(self.deadline_in_burst.min(moved_at + MOVING_WITHIN))
    }

    /// Follows a new record until it is `made`. A failure is passed on only once the record is gone,
    /// since a final code promises that nothing is left.
    pub async fn until(&mut self, mut record: Record, made: impl Fn(&Record) -> bool) -> Result<Record> {
        let failure = |record: &Record| match record.status.failure.clone() {
            Some(fault) => ModelError::Reported(fault),
            None => ModelError::Busy { volume: record.id().to_string(), with: "it is being deleted" },
        };
        loop {
            match (record.is_doomed(), record.status.phase) {
                (true, _) if record.status.failure.is_none() => return Err(failure(&record).into()),
                // Only a snapshot that broke after its id was given out is Failed and not Doomed. Its caller will
                // delete it.
                (false, Phase::Failed) => return Err(failure(&record).into()),
                (false, _) if made(&record) => return Ok(record),
                // A wipe often ends within the call.
                _ if record.status.obstacle.as_ref().is_some_and(|obstacle| *obstacle != Obstacle::Wiping) => {
                    return Err(waiting_for_agent(&record));
                }
                _ => {}
            }
            match self.next(&record).await?.after.filter(|after| after.id() == record.id()) {
                Some(after) => record = Arc::unwrap_or_clone(after),
                None => return Err(failure(&record).into()),
            }
        }
    }
}

pub fn waiting_for_agent(record: &Record) -> ControllerError {
    let detail = match (record.obstacle(), record.passes().progress()) {
        (Some(obstacle), _) => String::from(obstacle),
        (None, Some(progress)) => format!("{}% of it is copied", progress.read.percent_of(progress.total)),
        (None, None) => format!("the volume is {:?}", record.status.phase),
    };
    ModelError::Waiting(format!("the agent on node {}: {detail}", record.placement.node)).into()
}
