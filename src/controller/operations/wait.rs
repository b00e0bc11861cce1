//! Polling and repeatable creates, for operations and commands, which have no watch.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    controller::error::{ControllerError, Result},
    model::{error::ModelError, failure::Failure},
};

pub const POLL_INTERVAL: Duration = Duration::from_millis(200);
const WAIT_TIMEOUT: Duration = Duration::from_mins(2);

/// Polls until `holds` returns true. A lost conditional write counts as false. `what` names the wait in the error for a
/// timeout.
pub async fn until<F: Future<Output = Result<bool>>>(what: &str, holds: impl FnMut() -> F) -> Result<()> {
    until_after(Duration::ZERO, what, holds).await
}

/// Like `until`, with `expected` added to the timeout.
pub async fn until_after<F>(expected: Duration, what: &str, mut holds: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = Result<bool>>,
{
    let deadline = Instant::now() + expected + WAIT_TIMEOUT;
    loop {
        match Box::pin(holds()).await {
            Ok(true) => return Ok(()),
            Err(error) if !error.is_conflict() => return Err(error),
            _ if Instant::now() >= deadline => return Err(ModelError::Waiting(what.into()).into()),
            _ => sleep(POLL_INTERVAL).await,
        }
    }
}

/// Takes "already exists" as success, for a create that an earlier run may have made.
pub fn unless_there<T>(created: Result<T, impl Into<ControllerError>>) -> Result<()> {
    match created.map_err(Into::into) {
        Err(error) if !error.is_conflict() => Err(error),
        _ => Ok(()),
    }
}
