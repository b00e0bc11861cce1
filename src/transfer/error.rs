//! Failures of a transfer: of its link, of its data, and of the storage at either end.

use tokio::task::JoinError;

use crate::{
    host::error::HostError,
    model::{
        error::ModelError,
        failure::{Failure, Reason},
    },
};

pub type Result<T, E = TransferError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("the link to node {node} failed: {problem}")]
    Link { node: String, problem: String },
    #[error("the transfer is damaged: {0}")]
    Damaged(String),
    /// The failure of a source in this process, in the type of the layer that implements the source.
    #[error("{cause}")]
    Source { reason: Reason, cause: Box<dyn std::error::Error + Send + Sync> },
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Host(#[from] HostError),
}

impl Failure for TransferError {
    fn reason(&self) -> Reason {
        match self {
            Self::Link { .. } | Self::Damaged(_) => Reason::Unavailable,
            Self::Source { reason, .. } => *reason,
            Self::Model(error) => error.reason(),
            Self::Host(error) => error.reason(),
        }
    }
}

impl From<JoinError> for TransferError {
    fn from(error: JoinError) -> Self {
        Self::Host(error.into())
    }
}
