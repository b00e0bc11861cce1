//! Why a request is rejected, in terms of volumes alone. Every layer that handles volumes can return these errors.

use std::fmt::Display;

use super::{
    failure::{Failure, Fault, Reason},
    size::Bytes,
};

pub type Result<T, E = ModelError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("{0} is required")]
    Missing(&'static str),
    #[error("{field}: {problem}")]
    Invalid { field: String, problem: String },
    #[error("volume {0} does not exist")]
    NoSuchVolume(String),
    #[error("snapshot {0} does not exist")]
    NoSuchSnapshot(String),
    #[error("{what} already exists with {difference}")]
    Exists { what: String, difference: String },
    #[error("no size fits: the smallest possible here is {smallest}, above the limit of {limit}")]
    SizeOutOfRange { smallest: Bytes, limit: Bytes },
    #[error("volume {volume} cannot grow: {problem}")]
    CannotGrow { volume: String, problem: String },
    #[error("volume {volume} is in use: {by}")]
    InUse { volume: String, by: String },
    #[error("volume {volume} cannot be used this way: {problem}")]
    WrongUse { volume: String, problem: String },
    /// Storage that Cistern cannot prove is its own to write to.
    #[error("refusing to touch {what}: {why}")]
    NotOurs { what: String, why: String },
    #[error("volume {volume} is busy: {with}; try again")]
    Busy { volume: String, with: &'static str },
    #[error("still waiting for {0}")]
    Waiting(String),
    /// The failure of another process, relayed through a record or a peer connection.
    #[error("{}", .0.message)]
    Reported(Fault),
}

impl ModelError {
    pub fn invalid(field: impl Display, problem: impl Display) -> Self {
        Self::Invalid { field: field.to_string(), problem: problem.to_string() }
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
}

impl Failure for ModelError {
    fn reason(&self) -> Reason {
        match self {
            Self::Missing(_) | Self::Invalid { .. } => Reason::Invalid,
            Self::NoSuchVolume(_) | Self::NoSuchSnapshot(_) => Reason::NotFound,
            Self::Exists { .. } => Reason::AlreadyExists,
            Self::SizeOutOfRange { .. } | Self::CannotGrow { .. } => Reason::OutOfRange,
            Self::InUse { .. } | Self::WrongUse { .. } | Self::NotOurs { .. } => Reason::Refused,
            Self::Busy { .. } => Reason::Busy,
            Self::Waiting(_) => Reason::Unavailable,
            Self::Reported(fault) => fault.reason,
        }
    }

    fn is_transient(&self) -> bool {
        matches!(self, Self::Busy { .. } | Self::Waiting(_))
    }
}
