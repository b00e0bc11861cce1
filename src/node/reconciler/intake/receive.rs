//! Writes the pieces of a pass at the pace that is allowed. The record never claims more progress than has been
//! flushed.

use std::{io::ErrorKind, time::Duration};

use futures::StreamExt;
use tokio::time::{Instant, sleep_until};

use super::cancel::{STOP_POLL, unless};
use crate::{
    host::error::{HostError, IoContext},
    model::{
        error::ModelError,
        failure::{Fault, Reason},
        record::Record,
        size::Bytes,
    },
    node::{
        error::{NodeError, Result},
        reconciler::writes::amend_during_pass,
    },
    store::Store,
    transfer::{error::TransferError, receive::Receiver, source::Answers, wire::answer::Body},
    work::{crash, stop::Stop, tasks::blocking},
};

/// How often the copy is flushed and its progress noted. A pass that is cut short loses no more than this.
const NOTE_INTERVAL: Duration = Duration::from_secs(2);

/// Writes `answers` to the volume until it is complete. `node_rate` is the most bytes a second that the node allows.
pub(super) async fn receive(
    store: &dyn Store,
    node_rate: Option<Bytes>,
    record: &mut Record,
    mut receiver: Receiver,
    mut answers: Answers,
    stop: &Stop,
) -> Result<()> {
    let (mut noted_at, mut due) = (Instant::now(), Instant::now());
    while !receiver.is_complete() {
        let next = async {
            if due > Instant::now() {
                sleep_until(due).await;
            }
            answers.next().await
        };
        let Some(Body::Piece(piece)) = unless(stop, next).await?.transpose()? else {
            return Err(TransferError::Damaged(format!("it has ended at {}", receiver.progress.offset)).into());
        };
        if let Some(rate) = rate_for(record, node_rate) {
            // Time that was lost waiting is not made up for in a burst.
            let earliest = Instant::now().checked_sub(STOP_POLL).unwrap_or(due);
            due = due.max(earliest) + Duration::from_nanos(piece.data.len() as u64 * 1_000_000_000 / rate.0.max(1));
        }
        let taken = blocking(move || receiver.take(&piece).map(|()| receiver)).await;
        receiver = taken.map_err(|error| explain(error.into(), record))?;
        if noted_at.elapsed() >= NOTE_INTERVAL && !receiver.is_complete() {
            note_progress(store, record, &receiver).await?;
            noted_at = Instant::now();
        }
    }
    // Closing may change the copy, and after a kill none of it must then be fetched again.
    note_progress(store, record, &receiver).await
}

/// The lower of the intake's rate and the node's. A copy within the node loads its disks as much, and is limited too.
fn rate_for(record: &Record, node_rate: Option<Bytes>) -> Option<Bytes> {
    record.intake().and_then(|intake| intake.rate).into_iter().chain(node_rate).min()
}

/// Flushes the copy, and then writes its progress. Fails with `Cancelled` if the pass has been replaced.
async fn note_progress(store: &dyn Store, record: &mut Record, receiver: &Receiver) -> Result<()> {
    let (sink, progress) = (receiver.sink.clone(), &receiver.progress);
    blocking(move || sink.flush().doing("flush the copy")).await.map_err(|error| explain(error.into(), record))?;
    crash::point("flushing the copy");
    let note = |record: &mut Record| {
        record.status.progress = Some(progress.clone().into());
        record.status.obstacle = None;
    };
    amend_during_pass(store, record, &progress.pass, note).await?;
    if record.passes().progress().is_some() { Ok(()) } else { Err(NodeError::Cancelled) }
}

/// Names a full pool as the cause of a failed write, and turns an interrupted write into `Cancelled`.
pub(super) fn explain(error: NodeError, record: &Record) -> NodeError {
    match &error {
        NodeError::Host(HostError::Io { cause, .. })
            if matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) =>
        {
            let (pool, node) = (record.pool().unwrap_or_default(), &record.placement.node);
            let message = format!("pool {pool} on node {node} is full ({error}); free some space or grow the pool");
            ModelError::Reported(Fault { reason: Reason::Exhausted, message }).into()
        }
        NodeError::Host(HostError::Io { cause, .. }) if cause.kind() == ErrorKind::Interrupted => NodeError::Cancelled,
        _ => error,
    }
}
