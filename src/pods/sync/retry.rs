//! Which of a sync's failures are tried again, and for how long. Blocks.

use std::{io, time::Instant};

use crate::{
    host::error::HostError,
    pods::error::{PodError, Result},
    web::retry,
};

pub type Failure = retry::Failure<PodError>;

impl From<PodError> for Failure {
    fn from(error: PodError) -> Self {
        match &error {
            PodError::Host(HostError::Io { cause, .. }) if cause.kind() == io::ErrorKind::ConnectionAborted => {
                Self::Passing(error, None)
            }
            _ => Self::Final(error),
        }
    }
}

impl From<HostError> for Failure {
    fn from(error: HostError) -> Self {
        PodError::from(error).into()
    }
}

/// Gives up early if a delay would run past `deadline`, so that the error is the server's and not a timeout.
pub fn with_retries<T>(deadline: Instant, attempt: impl FnMut() -> Result<T, Failure>) -> Result<T> {
    let pause = |delay| {
        let is_in_time = delay < deadline.saturating_duration_since(Instant::now());
        if is_in_time {
            std::thread::sleep(delay);
        }
        is_in_time
    };
    retry::with_retries(pause, attempt)
}
