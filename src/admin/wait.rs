//! Polling and repeatable creates, for commands that have no watch.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::error::{AdminError, Result};
use crate::{kube::error::ApiError, model::error::ModelError};

pub const POLL_INTERVAL: Duration = Duration::from_millis(200);
const WAIT_TIMEOUT: Duration = Duration::from_mins(2);

/// Polls until `holds` returns true. A lost conditional write counts as false. `what` names the wait in the error for a
/// timeout.
pub async fn until(what: &str, holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    until_after(Duration::ZERO, what, holds).await
}

/// Like `until`, with `expected` added to the timeout.
pub async fn until_after(expected: Duration, what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + expected + WAIT_TIMEOUT;
    loop {
        match holds().await {
            Ok(true) => return Ok(()),
            _ if Instant::now() >= deadline => return Err(ModelError::Waiting(what.into()).into()),
            Ok(false) | Err(AdminError::Api(ApiError::Conflict(_))) => sleep(POLL_INTERVAL).await,
            Err(error) => return Err(error),
        }
    }
}

/// Takes "already exists" as success, for a create that an earlier run may have made.
pub fn unless_there<T>(created: Result<T, impl Into<AdminError>>) -> Result<()> {
    match created.map_err(Into::into) {
        Ok(_) | Err(AdminError::Api(ApiError::Conflict(_))) => Ok(()),
        Err(error) => Err(error),
    }
}
