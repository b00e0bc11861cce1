//! Failures of the controller's calls and reconcilers.

use crate::{
    kube::error::ApiError,
    model::{
        error::ModelError,
        failure::{Failure, Reason},
        size::Bytes,
    },
    transfer::error::TransferError,
};

pub type Result<T, E = ControllerError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ControllerError {
    #[error("no node can hold the volume: {0}")]
    NoNode(String),
    #[error("claim {claim} {problem}, so no volume is made for it")]
    ClaimUnusable { claim: String, problem: String },
    #[error("the offset {offset} is past the end of the volume, which has {size}")]
    OffsetOutOfRange { offset: i64, size: Bytes },
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Transfer(#[from] TransferError),
}

impl Failure for ControllerError {
    fn reason(&self) -> Reason {
        match self {
            // Only this reason lets the scheduler try another node.
            Self::NoNode(_) => Reason::Exhausted,
            Self::ClaimUnusable { .. } => Reason::Refused,
            Self::OffsetOutOfRange { .. } => Reason::OutOfRange,
            Self::Model(error) => error.reason(),
            Self::Api(error) => error.reason(),
            Self::Transfer(error) => error.reason(),
        }
    }

    fn is_transient(&self) -> bool {
        match self {
            Self::Model(error) => error.is_transient(),
            Self::Api(error) => error.is_transient(),
            _ => false,
        }
    }

    fn is_conflict(&self) -> bool {
        matches!(self, Self::Api(error) if error.is_conflict())
    }
}
