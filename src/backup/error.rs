//! Failures of backups, restores and their targets.

use std::{fmt::Display, io};

use tokio::task::JoinError;

use crate::model::failure::{Failure, Reason};

pub type Result<T, E = BackupError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("there is no backup target {name:?}; name one of {known:?}, or add it to backupTargets")]
    NoSuchTarget { name: String, known: Vec<String> },
    #[error("backup {0} is in none of the backup targets")]
    NoSuchBackup(String),
    /// Someone has to correct the target, its Secret or its bucket.
    #[error("backup target {target} cannot be used: {problem}")]
    Unusable { target: String, problem: String },
    #[error("backup target {target} does not work now: {problem}")]
    Unavailable { target: String, problem: String },
    #[error("repository {repository} is busy: {with}")]
    Busy { repository: String, with: String },
    #[error("{what} is damaged: {problem}")]
    Damaged { what: String, problem: String },
    #[error("it cannot be backed up: {0}")]
    TooLarge(&'static str),
    #[error("the work was cancelled")]
    Stopped,
    #[error("cannot {action}: {cause}")]
    Io { action: &'static str, cause: io::Error },
}

impl BackupError {
    pub(super) fn damaged(what: impl Display, problem: impl Display) -> Self {
        Self::Damaged { what: what.to_string(), problem: problem.to_string() }
    }

    /// For `map_err`. `action` completes "cannot ...". An error that has passed through `into_io` comes out as it was.
    pub(super) fn io(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| cause.downcast().unwrap_or_else(|cause| Self::Io { action, cause })
    }

    pub(super) fn into_io(self) -> io::Error {
        io::Error::other(self)
    }
}

/// Turns damage, and no other failure, into `None`.
pub(super) fn unless_damaged<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(damage @ BackupError::Damaged { .. }) => {
            tracing::warn!("{damage}");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

impl Failure for BackupError {
    fn reason(&self) -> Reason {
        match self {
            Self::NoSuchTarget { .. } | Self::Damaged { .. } | Self::TooLarge(_) => Reason::Invalid,
            Self::NoSuchBackup(_) => Reason::NotFound,
            Self::Unusable { .. } => Reason::Refused,
            Self::Unavailable { .. } => Reason::Unavailable,
            Self::Busy { .. } | Self::Stopped => Reason::Busy,
            Self::Io { .. } => Reason::Internal,
        }
    }

    fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable { .. } | Self::Busy { .. } | Self::Stopped)
    }
}

impl From<JoinError> for BackupError {
    fn from(error: JoinError) -> Self {
        Self::Io { action: "finish the operation", cause: error.into() }
    }
}
