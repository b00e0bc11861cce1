//! Failures of programs and system calls.

use std::{fmt::Display, io, time::Duration};

use tokio::task::JoinError;

pub type Result<T, E = HostError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("the program {program} was not found; install the package {package}")]
    MissingTool { program: &'static str, package: &'static str },
    #[error("{program} failed ({status}): {output}")]
    Command { program: &'static str, status: String, output: String },
    #[error("{what} did not finish within {}s", .limit.as_secs())]
    Timeout { what: String, limit: Duration },
    #[error("cannot mount {what}: {problem}")]
    MountRefused { what: String, problem: String },
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("{what} is unreadable: {cause}")]
    Unreadable { what: String, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error("{what} is unreadable: its format is version {version}; upgrade Cistern to read it")]
    Newer { what: String, version: u32 },
}

impl HostError {
    pub fn unreadable(what: impl Display, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Unreadable { what: what.to_string(), cause: cause.into() }
    }
}

impl From<JoinError> for HostError {
    fn from(error: JoinError) -> Self {
        Self::Io { action: "finish the operation".into(), cause: error.into() }
    }
}

/// Says what a failed system call was for.
pub trait IoContext<T> {
    /// Adds `action` to the error, to complete the sentence "cannot ...".
    fn doing(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn doing(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| HostError::Io { action: action.to_string(), cause: cause.into() })
    }
}

/// Turns "no such file", and no other failure, into `None`.
pub fn if_exists<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Whether a write has failed for lack of space.
pub fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}
