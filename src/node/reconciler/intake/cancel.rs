//! Ends the work of a pass once the pass is no longer wanted.

use std::time::Duration;

use crate::{
    model::{intake::Pass, record::Record},
    node::{
        context::NodeContext,
        error::{NodeError, Result},
    },
    work::stop::Stop,
};

pub(super) const STOP_POLL: Duration = Duration::from_millis(200);

/// Due at shutdown, when the volume is deleted, and when another pass replaces this one.
pub(super) fn stop_for_pass(cx: &NodeContext, record: &Record, pass: &Pass) -> Stop {
    let (store, key, token) = (cx.store.clone(), record.key().clone(), pass.token.clone());
    let is_replaced =
        move || store.cache().get(&key).is_some_and(|seen| seen.pass().is_none_or(|ordered| ordered.token != token));
    cx.stop_for(record.id()).or_when(is_replaced)
}

/// Runs `work`, and gives up with `Cancelled` once `stop` is due.
pub async fn unless<T>(stop: &Stop, work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        biased;
        () = stop.due(STOP_POLL) => Err(NodeError::Cancelled),
        outcome = work => Ok(outcome),
    }
}
