//! Failures of the controller's calls and reconcilers.

use crate::{
    backup::error::BackupError,
    kube::error::ApiError,
    model::{
        error::ModelError,
        failure::{Failure, Reason},
        size::Bytes,
    },
};

pub type Result<T, E = ControllerError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ControllerError {
    #[error("no node can hold the volume: {0}")]
    NoNode(String),
    #[error("claim {claim} {problem}, so no volume is made for it")]
    ClaimUnusable { claim: String, problem: String },
    #[error(
        "ResourceQuota {quota} allows {hard}, and the namespace's claims ask for {claims} and set aside {reserved} \
         more by the annotation snapshotReserve; lower that, delete a claim, or raise the quota"
    )]
    OverQuota { quota: String, hard: Bytes, claims: Bytes, reserved: Bytes },
    /// Another call has replaced a change before the agent made it.
    #[error("volume {0} changed while it was being updated; try again")]
    Superseded(String),
    /// The mirrors' lock of this namespace was not free in time. Their reconcilers turn this into a requeue.
    #[error("the mirrors of namespace {0} are busy")]
    NamespaceLocked(String),
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    Backup(#[from] BackupError),
}

impl Failure for ControllerError {
    fn reason(&self) -> Reason {
        match self {
            // Only this reason lets the scheduler try another node.
            Self::NoNode(_) | Self::OverQuota { .. } => Reason::Exhausted,
            Self::ClaimUnusable { .. } => Reason::Refused,
            Self::Superseded(_) | Self::NamespaceLocked(_) => Reason::Busy,
            Self::Model(error) => error.reason(),
            Self::Api(error) => error.reason(),
            Self::Backup(error) => error.reason(),
        }
    }

    fn is_transient(&self) -> bool {
        match self {
            Self::Superseded(_) | Self::NamespaceLocked(_) => true,
            Self::Model(error) => error.is_transient(),
            Self::Api(error) => error.is_transient(),
            Self::Backup(error) => error.is_transient(),
            _ => false,
        }
    }

    fn is_conflict(&self) -> bool {
        matches!(self, Self::Api(error) if error.is_conflict())
    }
}
