//! Failures of the node's work.
//!
//! A lower layer's error has one form here, however many layers it has passed through. A `HostError` is always
//! `NodeError::Host`, so a pattern for `NodeError::Storage(StorageError::Host(..))` never matches.

use tokio::task::JoinError;

use crate::{
    backup::error::BackupError,
    host::error::HostError,
    kube::error::ApiError,
    model::{
        error::ModelError,
        failure::{Failure, Reason},
    },
    storage::error::StorageError,
    transfer::error::TransferError,
    work::locks::LockBusy,
};

pub type Result<T, E = NodeError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("volume {volume} is on node {node}, not on this one")]
    OnAnotherNode { volume: String, node: String },
    #[error("volume {volume} is not mounted at {path}")]
    NotMounted { volume: String, path: String },
    #[error("volume {volume} is not staged at {path}; stage it first")]
    NotStaged { volume: String, path: String },
    #[error("volume {volume} must be mounted afresh, since {why}; stop the pods that have it on this node")]
    NeedsRemount { volume: String, why: String },
    #[error(
        "volume {volume} is mounted with SELinux context {mounted}, and this pod needs {wanted}; \
         give all its pods one label, or set seLinuxChangePolicy: Recursive"
    )]
    ContextMismatch { volume: String, mounted: String, wanted: String },
    #[error("volume {volume} is encrypted, and {secret} {problem}")]
    NoPassphrase { volume: String, secret: String, problem: String },
    /// A pass was replaced, its volume deleted, or the agent told to stop. The record says what comes next.
    #[error("the transfer was cancelled")]
    Cancelled,
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Host(#[from] HostError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Storage(StorageError),
    #[error(transparent)]
    Transfer(TransferError),
    #[error(transparent)]
    Backup(BackupError),
}

impl Failure for NodeError {
    fn reason(&self) -> Reason {
        match self {
            Self::OnAnotherNode { .. } | Self::NotMounted { .. } => Reason::NotFound,
            Self::NotStaged { .. } | Self::NeedsRemount { .. } | Self::NoPassphrase { .. } => Reason::Refused,
            Self::ContextMismatch { .. } => Reason::AlreadyExists,
            Self::Cancelled => Reason::Busy,
            Self::Model(error) => error.reason(),
            Self::Host(error) => error.reason(),
            Self::Api(error) => error.reason(),
            Self::Storage(error) => error.reason(),
            Self::Transfer(error) => error.reason(),
            Self::Backup(error) => error.reason(),
        }
    }

    fn is_transient(&self) -> bool {
        match self {
            Self::Cancelled => true,
            Self::Model(error) => error.is_transient(),
            Self::Api(error) => error.is_transient(),
            Self::Storage(error) => error.is_transient(),
            Self::Backup(error) => error.is_transient(),
            _ => false,
        }
    }

    fn is_conflict(&self) -> bool {
        match self {
            Self::Api(error) => error.is_conflict(),
            Self::Storage(error) => error.is_conflict(),
            _ => false,
        }
    }
}

impl From<StorageError> for NodeError {
    fn from(error: StorageError) -> Self {
        match error {
            StorageError::Model(error) => Self::Model(error),
            StorageError::Host(error) => Self::Host(error),
            error => Self::Storage(error),
        }
    }
}

impl From<TransferError> for NodeError {
    fn from(error: TransferError) -> Self {
        match error {
            TransferError::Model(error) => Self::Model(error),
            TransferError::Host(error) => Self::Host(error),
            TransferError::Source { reason, cause } => cause
                .downcast()
                .map_or_else(|cause| Self::Transfer(TransferError::Source { reason, cause }), |own| *own),
            error => Self::Transfer(error),
        }
    }
}

impl From<BackupError> for NodeError {
    fn from(error: BackupError) -> Self {
        match error {
            BackupError::Stopped => Self::Cancelled,
            BackupError::Io { action, cause } => Self::Host(HostError::Io { action: action.into(), cause }),
            error => Self::Backup(error),
        }
    }
}

impl From<NodeError> for TransferError {
    fn from(error: NodeError) -> Self {
        Self::Source { reason: error.reason(), cause: error.into() }
    }
}

impl From<JoinError> for NodeError {
    fn from(error: JoinError) -> Self {
        Self::Host(error.into())
    }
}

impl From<LockBusy> for NodeError {
    fn from(LockBusy(volume): LockBusy) -> Self {
        Self::Model(ModelError::Busy { volume, with: "an earlier operation is still running" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lower_error_has_one_form_whichever_way_it_came() {
        let refused = || HostError::MountRefused { what: "a".into(), problem: String::new() };
        let routes: [NodeError; 4] = [
            refused().into(),
            StorageError::from(refused()).into(),
            TransferError::from(refused()).into(),
            TransferError::from(NodeError::from(StorageError::from(refused()))).into(),
        ];
        for error in routes {
            assert!(matches!(error, NodeError::Host(HostError::MountRefused { .. })), "{error:?}");
        }
    }
}
