//! Waiting for Kubernetes, for a command that has no watch.

use std::time::Duration;

use super::error::{AdminError, Result};
use crate::{kube::error::ApiError, model::error::ModelError};

const PATIENCE: Duration = Duration::from_mins(2);

pub async fn until(what: &str, holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    until_after(Duration::ZERO, what, holds).await
}

/// For something that may rightly take as long as `expected`.
pub async fn until_after(expected: Duration, what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let deadline = tokio::time::Instant::now() + expected + PATIENCE;
    loop {
        match holds().await {
            Ok(true) => return Ok(()),
            _ if tokio::time::Instant::now() >= deadline => return Err(ModelError::Waiting(what.into()).into()),
            Ok(false) | Err(AdminError::Api(ApiError::Conflict(_))) => {
                tokio::time::sleep(Duration::from_millis(200)).await
            }
            Err(error) => return Err(error),
        }
    }
}

/// For a create that an earlier run may have made.
pub fn unless_there<T>(created: Result<T, impl Into<AdminError>>) -> Result<()> {
    match created.map_err(Into::into) {
        Ok(_) | Err(AdminError::Api(ApiError::Conflict(_))) => Ok(()),
        Err(error) => Err(error),
    }
}
