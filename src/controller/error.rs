//! Failures of the controller's calls and reconcilers.

use std::time::Duration;

use crate::{
    backup::error::BackupError,
    kube::error::ApiError,
    model::{
        error::ModelError,
        failure::{Failure, Reason},
        record::Record,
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
    #[error(
        "namespace {namespace} has an allowance of {allowance} and stores {stored}, with snapshots, mirrors and \
         replicas, so {needed} more do not fit; delete something, or ask an administrator for more"
    )]
    OverAllowance { namespace: String, allowance: Bytes, stored: Bytes, needed: Bytes },
    #[error("claim {claim}: disruption budget {budget} does not let all of its pods stop at once")]
    Budget { claim: String, budget: String },
    #[error("{obstacle}; the transfer did not finish within {}s", .limit.as_secs())]
    Stalled { obstacle: String, limit: Duration },
    /// An operation does not apply to the cluster as it is. The message says why, and what to do instead.
    #[error("{0}")]
    Refused(String),
    /// The operation's next run gives it up.
    #[error("it has been cancelled")]
    Cancelled,
    /// Another call has replaced a change before the agent made it, or another run of an operation has taken over.
    #[error("{0} changed while it was being updated; try again")]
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

impl ControllerError {
    /// The pass of `record` has made no progress for `limit`.
    pub fn stalled(record: &Record, limit: Duration) -> Self {
        let silence = || format!("the agent on node {} does not answer", record.placement.node);
        Self::Stalled { obstacle: record.obstacle().map_or_else(silence, String::from), limit }
    }

    /// Makes the end of a long wait final, for work that is then given up.
    pub fn without_patience(self) -> Self {
        if let Self::Model(ModelError::Waiting(_)) = self { Self::Refused(self.to_string()) } else { self }
    }
}

impl Failure for ControllerError {
    fn reason(&self) -> Reason {
        match self {
            // Only this reason lets the scheduler try another node.
            Self::NoNode(_) | Self::OverQuota { .. } | Self::OverAllowance { .. } => Reason::Exhausted,
            Self::ClaimUnusable { .. } | Self::Budget { .. } | Self::Refused(_) => Reason::Refused,
            Self::Stalled { .. } => Reason::Unavailable,
            Self::Superseded(_) | Self::Cancelled | Self::NamespaceLocked(_) => Reason::Busy,
            Self::Model(error) => error.reason(),
            Self::Api(error) => error.reason(),
            Self::Backup(error) => error.reason(),
        }
    }

    fn is_transient(&self) -> bool {
        match self {
            Self::Superseded(_) | Self::Cancelled | Self::NamespaceLocked(_) => true,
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
