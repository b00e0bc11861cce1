//! Failures of an administrator's commands.

use crate::{
    backup::error::BackupError,
    controller::error::ControllerError,
    kube::error::ApiError,
    model::{
        error::ModelError,
        failure::{Failure, Reason},
    },
};

pub type Result<T, E = AdminError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    /// Another run of a command has taken over, or finished with, the object that this run was working on.
    #[error("{0} changed while it was being updated; try again")]
    Superseded(String),
    /// The command does not apply to the cluster as it is. The message says why, and what to do instead.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Backup(#[from] BackupError),
    #[error(transparent)]
    Controller(ControllerError),
}

impl Failure for AdminError {
    fn reason(&self) -> Reason {
        match self {
            Self::Superseded(_) => Reason::Busy,
            Self::Refused(_) => Reason::Refused,
            Self::Model(error) => error.reason(),
            Self::Api(error) => error.reason(),
            Self::Backup(error) => error.reason(),
            Self::Controller(error) => error.reason(),
        }
    }

    fn is_transient(&self) -> bool {
        match self {
            Self::Superseded(_) => true,
            Self::Refused(_) | Self::Controller(_) => false,
            Self::Model(error) => error.is_transient(),
            Self::Api(error) => error.is_transient(),
            Self::Backup(error) => error.is_transient(),
        }
    }

    fn is_conflict(&self) -> bool {
        matches!(self, Self::Api(error) if error.is_conflict())
    }
}

/// Unwraps the variants that both types have, so that each failure has one form to match on.
impl From<ControllerError> for AdminError {
    fn from(error: ControllerError) -> Self {
        match error {
            ControllerError::Model(error) => Self::Model(error),
            ControllerError::Api(error) => Self::Api(error),
            error => Self::Controller(error),
        }
    }
}
