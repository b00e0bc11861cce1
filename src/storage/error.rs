//! Failures of pools, exports and device stacks.

use tokio::task::JoinError;

use crate::{
    host::error::HostError,
    model::{
        error::ModelError,
        failure::{Failure, Reason},
        size::Bytes,
    },
    work::locks::LockBusy,
};

pub type Result<T, E = StorageError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("pool {pool} has {available} available and the volume needs {needed}; free some space or grow the pool")]
    NoRoom { pool: String, needed: Bytes, available: Bytes },
    #[error("pool {pool} has room for it once the volumes that were deleted there have been wiped")]
    Wiping { pool: String },
    #[error("the label of {volume} cannot be used: {cause}")]
    BadLabel { volume: String, cause: HostError },
    #[error("pool {pool} cannot be used: {problem}")]
    PoolUnusable { pool: String, problem: String },
    /// The copy's point in time is lost, so no retry can finish it.
    #[error("the copy of {source_volume} cannot be finished: {why}")]
    CopyLost { source_volume: String, why: &'static str },
    /// Another agent has given a directory's path to a new volume.
    #[error("{0} changed while it was being updated; try again")]
    PathReused(String),
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Host(#[from] HostError),
}

impl StorageError {
    /// The error for a lack of room. `gain` is the most that deleted volumes will give back.
    pub fn shortage(pool: String, needed: Bytes, available: Bytes, gain: Bytes) -> Self {
        if needed <= available.plus(gain) { Self::Wiping { pool } } else { Self::NoRoom { pool, needed, available } }
    }
}

impl Failure for StorageError {
    fn reason(&self) -> Reason {
        match self {
            // Only this reason lets the scheduler try another node.
            Self::NoRoom { .. } | Self::PoolUnusable { .. } => Reason::Exhausted,
            Self::Wiping { .. } => Reason::Unavailable,
            Self::CopyLost { .. } | Self::BadLabel { .. } => Reason::Refused,
            Self::PathReused(_) => Reason::Busy,
            Self::Model(error) => error.reason(),
            Self::Host(error) => error.reason(),
        }
    }

    fn is_transient(&self) -> bool {
        self.is_conflict()
            || matches!(self, Self::Wiping { .. })
            || matches!(self, Self::Model(error) if error.is_transient())
    }

    fn is_conflict(&self) -> bool {
        matches!(self, Self::PathReused(_))
    }
}

/// `host` knows nothing of callers, so its errors get their meaning here.
impl Failure for HostError {
    fn reason(&self) -> Reason {
        match self {
            Self::MissingTool { .. } | Self::MountRefused { .. } => Reason::Refused,
            Self::Timeout { .. } => Reason::Unavailable,
            Self::Command { .. } | Self::Io { .. } | Self::Unreadable { .. } | Self::Newer { .. } => Reason::Internal,
        }
    }
}

impl From<JoinError> for StorageError {
    fn from(error: JoinError) -> Self {
        Self::Host(error.into())
    }
}

impl From<LockBusy> for StorageError {
    fn from(LockBusy(volume): LockBusy) -> Self {
        Self::Model(ModelError::Busy { volume, with: "an earlier operation is still running" })
    }
}
