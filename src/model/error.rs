//! What can go wrong, and what each failure means to a caller.

use std::{fmt::Display, io, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::size::Bytes;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Messages end up in `kubectl describe`, so each names its cause and, where there is one, the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is required")]
    Missing(&'static str),
    #[error("{field}: {problem}")]
    Invalid { field: String, problem: String },
    #[error("the starting token is not one that Cistern gave out; start the listing again")]
    BadToken,
    #[error("volume {0} does not exist")]
    NoSuchVolume(String),
    #[error("snapshot {0} does not exist")]
    NoSuchSnapshot(String),
    #[error("volume {volume} cannot grow: {problem}")]
    CannotGrow { volume: String, problem: String },
    #[error("the copy of {source_volume} cannot be finished: {why}")]
    CopyLost { source_volume: String, why: &'static str },
    #[error("volume {volume} is on node {node}, not on this one")]
    OnAnotherNode { volume: String, node: String },
    #[error("volume {volume} is not mounted at {path}")]
    NotMounted { volume: String, path: String },
    #[error("volume {volume} is not staged at {path}; stage it first")]
    NotStaged { volume: String, path: String },
    #[error("{what} already exists with {difference}")]
    Exists { what: String, difference: String },
    #[error("no size fits: the smallest possible here is {smallest}, above the limit of {limit}")]
    SizeOutOfRange { smallest: Bytes, limit: Bytes },
    #[error("pool {pool} has {available} available and the volume needs {needed}; free some space or grow the pool")]
    NoRoom { pool: String, needed: Bytes, available: Bytes },
    #[error("no node can hold the volume: {0}")]
    NoNode(String),
    #[error("pool {pool} cannot be used: {problem}")]
    PoolUnusable { pool: String, problem: String },
    #[error("claim {claim} {problem}, so no volume is made for it")]
    ClaimUnusable { claim: String, problem: String },
    #[error("volume {volume} is in use: {by}")]
    InUse { volume: String, by: String },
    #[error("volume {volume} cannot be used this way: {problem}")]
    WrongUse { volume: String, problem: String },
    #[error("volume {volume} must be mounted afresh, since {why}; stop the pods that have it on this node")]
    NeedsRemount { volume: String, why: String },
    #[error(
        "volume {volume} is mounted with SELinux context {mounted}, and this pod needs {wanted}; \
         give all its pods one label, or set seLinuxChangePolicy: Recursive"
    )]
    ContextMismatch { volume: String, mounted: String, wanted: String },
    /// Storage that Cistern cannot prove is its own to write to.
    #[error("refusing to touch {what}: {why}")]
    NotOurs { what: String, why: String },
    #[error("the program {program} was not found; install the package {package}")]
    MissingTool { program: &'static str, package: &'static str },
    #[error("cannot mount {what}: {problem}")]
    MountRefused { what: String, problem: String },
    #[error("volume {volume} is busy: {with}; try again")]
    Busy { volume: String, with: &'static str },
    #[error("{0} changed while it was being updated; try again")]
    Conflict(String),
    #[error("still waiting for {0}")]
    Waiting(String),
    #[error("{what} did not finish within {}s", .limit.as_secs())]
    Timeout { what: String, limit: Duration },
    /// A failed read or write of records or other API objects. A write may still have landed.
    #[error("cannot {action}: {cause}")]
    Store { action: String, cause: String },
    #[error("{program} failed ({status}): {output}")]
    Command { program: &'static str, status: String, output: String },
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    #[error("{what} is unreadable: {problem}")]
    Unreadable { what: String, problem: String },
    #[error("cannot fetch {what}: {problem}")]
    Fetch { what: String, problem: String },
    #[error("the link to node {node} failed: {problem}")]
    Link { node: String, problem: String },
    #[error("the transfer is damaged: {0}")]
    Damaged(String),
    #[error("the offset {offset} is past the end of the volume, which has {size}")]
    OffsetOutOfRange { offset: i64, size: Bytes },
    /// An agent's error, relayed through the volume's record.
    #[error("{}", .0.message)]
    Reported(Fault),
}

/// What an error means to the caller. `Busy` and `Unavailable` say that work may still be under way;
/// every other reason promises that nothing was left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Reason {
    Invalid,
    NotFound,
    AlreadyExists,
    OutOfRange,
    Exhausted,
    Refused,
    Busy,
    Unavailable,
    Internal,
}

/// An error in the form that a record stores.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    pub reason: Reason,
    pub message: String,
}

impl Error {
    pub fn invalid(field: impl Display, problem: impl Display) -> Self {
        Self::Invalid { field: field.to_string(), problem: problem.to_string() }
    }

    pub fn unreadable(what: impl Display, problem: impl Display) -> Self {
        Self::Unreadable { what: what.to_string(), problem: problem.to_string() }
    }

    pub fn fetch(what: impl Display, problem: impl Display) -> Self {
        Self::Fetch { what: what.to_string(), problem: problem.to_string() }
    }

    pub fn not_ours(what: impl Display, why: impl Display) -> Self {
        Self::NotOurs { what: what.to_string(), why: why.to_string() }
    }

    pub fn in_use(volume: impl Display, by: impl Display) -> Self {
        Self::InUse { volume: volume.to_string(), by: by.to_string() }
    }

    pub fn wrong_use(volume: impl Display, problem: impl Display) -> Self {
        Self::WrongUse { volume: volume.to_string(), problem: problem.to_string() }
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::Missing(_) | Self::Invalid { .. } => Reason::Invalid,
            Self::NoSuchVolume(_) | Self::NoSuchSnapshot(_) | Self::OnAnotherNode { .. } | Self::NotMounted { .. } => {
                Reason::NotFound
            }
            Self::Exists { .. } | Self::ContextMismatch { .. } => Reason::AlreadyExists,
            Self::SizeOutOfRange { .. } | Self::CannotGrow { .. } | Self::OffsetOutOfRange { .. } => Reason::OutOfRange,
            // This is the one answer that lets the scheduler try another node.
            Self::NoRoom { .. } | Self::NoNode(_) | Self::PoolUnusable { .. } => Reason::Exhausted,
            Self::NotStaged { .. }
            | Self::ClaimUnusable { .. }
            | Self::InUse { .. }
            | Self::CopyLost { .. }
            | Self::WrongUse { .. }
            | Self::NeedsRemount { .. }
            | Self::NotOurs { .. }
            | Self::MissingTool { .. }
            | Self::MountRefused { .. } => Reason::Refused,
            Self::BadToken | Self::Busy { .. } | Self::Conflict(_) => Reason::Busy,
            Self::Waiting(_)
            | Self::Timeout { .. }
            | Self::Store { .. }
            | Self::Fetch { .. }
            | Self::Link { .. }
            | Self::Damaged(_) => Reason::Unavailable,
            Self::Command { .. } | Self::Io { .. } | Self::Unreadable { .. } => Reason::Internal,
            Self::Reported(fault) => fault.reason,
        }
    }

    /// It says only "not now".
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Conflict(_) | Self::Store { .. } | Self::Busy { .. } | Self::Waiting(_))
    }

    pub fn fault(&self) -> Fault {
        Fault { reason: self.reason(), message: self.to_string() }
    }
}

/// Says what a failed system call was for.
pub trait IoContext<T> {
    /// `action` completes the sentence "cannot ...".
    fn doing(self, action: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn doing(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::Io { action: action.to_string(), cause: cause.into() })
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
