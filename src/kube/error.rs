//! Failures to read or write an object. The record store uses them too, whether its records are objects or files.

use std::fmt::Display;

use crate::model::failure::{Failure, Reason};

pub type Result<T, E = ApiError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    /// A conditional write found another revision, or a create found the name taken.
    #[error("{0} changed while it was being updated; try again")]
    Conflict(String),
    #[error("{0} does not exist")]
    Gone(String),
    /// The outcome is unknown: a write may still have landed.
    #[error("cannot {action}: {cause}")]
    Failed { action: String, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error("{what} is unreadable: {cause}")]
    Unreadable { what: String, cause: Box<dyn std::error::Error + Send + Sync> },
}

impl ApiError {
    pub fn unreadable(what: impl Display, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Unreadable { what: what.to_string(), cause: cause.into() }
    }
}

impl Failure for ApiError {
    fn reason(&self) -> Reason {
        match self {
            Self::Conflict(_) => Reason::Busy,
            Self::Gone(_) => Reason::NotFound,
            Self::Failed { .. } => Reason::Unavailable,
            Self::Unreadable { .. } => Reason::Internal,
        }
    }

    fn is_transient(&self) -> bool {
        matches!(self, Self::Conflict(_) | Self::Failed { .. })
    }

    fn is_conflict(&self) -> bool {
        matches!(self, Self::Conflict(_))
    }
}
