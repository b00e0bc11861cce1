//! Fetches a mirror's last changes for its promotion, and decides when the source counts as lost.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{
    cancel::{STOP_POLL, stop_for_pass, unless},
    fetch::Fetcher,
};
use crate::{
    model::{
        error::ModelError,
        failure::{Fault, Reason},
        intake::Pass,
        record::{Record, status::Obstacle},
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        reconciler::writes::amend_during_pass,
    },
    transfer::error::TransferError,
};

/// A promotion gives up on a source that is out of reach for this long. An agent that only restarts is back by then.
const SOURCE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(3);

/// Repeats `Fetcher::fetch` for as long as the source is in use. Fails with `NotFound` once the source has been
/// unreachable or unreadable for `SOURCE_TIMEOUT`.
pub(super) async fn fetch_last_changes(
    cx: &NodeContext,
    fetcher: &Fetcher,
    record: &mut Record,
    pass: &Pass,
    has_residue: bool,
) -> Result<bool> {
    let (stop, mut alive_at, mut pause) = (stop_for_pass(cx, record, pass), Instant::now(), STOP_POLL);
    loop {
        let reached = record.passes().progress().cloned();
        let error = match fetcher.fetch(record, pass, has_residue).await {
            Err(error) => error,
            done => return done,
        };
        let Some(is_alive) = is_source_alive(&error) else { return Err(error) };
        if is_alive || record.passes().progress() != reached.as_ref() {
            alive_at = Instant::now();
        } else if alive_at.elapsed() >= SOURCE_TIMEOUT {
            let message = format!("its source has been out of reach for {}s: {error}", SOURCE_TIMEOUT.as_secs());
            return Err(ModelError::Reported(Fault { reason: Reason::NotFound, message }).into());
        }
        let obstacle = Obstacle::from(error.to_string());
        let note = |record: &mut Record| record.status.obstacle = Some(obstacle.clone());
        amend_during_pass(&*cx.store, record, &pass.token, note).await?;
        unless(&stop, sleep(pause)).await?;
        pause = MAX_RETRY_DELAY.min(pause * 2);
    }
}

/// What a failed fetch says about its source. `None` if waiting for the source would not help.
fn is_source_alive(error: &NodeError) -> Option<bool> {
    match error {
        NodeError::Transfer(TransferError::Link { .. }) => Some(false),
        NodeError::Model(ModelError::InUse { .. }) => Some(true),
        NodeError::Model(ModelError::Reported(fault)) => match fault.reason {
            Reason::Internal => Some(false),
            Reason::Refused | Reason::Busy | Reason::Unavailable => Some(true),
            _ => None,
        },
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_that_refuses_is_alive_on_this_node_or_another() {
        let in_use = || ModelError::in_use("a", "it is mounted");
        let through_local_server = NodeError::from(TransferError::from(NodeError::from(in_use())));
        assert_eq!(is_source_alive(&through_local_server), Some(true));
        let relayed = |reason| NodeError::from(ModelError::Reported(Fault { reason, message: String::new() }));
        assert_eq!(is_source_alive(&relayed(Reason::Refused)), Some(true));
        assert_eq!(is_source_alive(&relayed(Reason::Internal)), Some(false));
        assert_eq!(is_source_alive(&relayed(Reason::NotFound)), None);
        let link = TransferError::Link { node: "b".into(), problem: String::new() };
        assert_eq!(is_source_alive(&link.into()), Some(false));
        assert_eq!(is_source_alive(&NodeError::Cancelled), None);
    }
}
