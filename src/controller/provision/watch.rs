//! Waits for an agent. A watch wakes the call; nothing polls.

use std::{sync::Arc, time::Duration};

use tokio::{sync::mpsc, time::Instant};

use crate::{
    controller::error::{ControllerError, Result},
    model::{
        error::ModelError,
        id::RecordKey,
        record::{Record, status::Phase},
    },
    store::{Store, cache::Change},
};

/// How long a call waits before it answers "still working". The caller's retry joins the work again.
const CALL_TIMEOUT: Duration = Duration::from_secs(50);

/// Follows one record until a deadline. Start the watch before reading the record, and no change can be missed.
pub struct Watch {
    changes: mpsc::UnboundedReceiver<Change>,
    deadline: Instant,
}

impl Watch {
    pub fn start(store: &dyn Store, key: &RecordKey) -> Self {
        Self { changes: store.cache().follow(key), deadline: Instant::now() + CALL_TIMEOUT }
    }

    pub fn for_at_most(self, timeout: Duration) -> Self {
        Self { deadline: self.deadline.min(Instant::now() + timeout), ..self }
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// Waits for the next change to this very volume. The change may be older than `record`.
    pub async fn next(&mut self, record: &Record) -> Result<Change> {
        while let Ok(Some(change)) = tokio::time::timeout_at(self.deadline, self.changes.recv()).await {
            if [&change.before, &change.after].into_iter().flatten().any(|seen| seen.id() == record.id()) {
                return Ok(change);
            }
        }
        Err(waiting_for_agent(record))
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
                _ if record.status.obstacle.is_some() => return Err(waiting_for_agent(&record)),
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
