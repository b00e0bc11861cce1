//! Failures of the programs that run in pods of their own. They end up in a pod's log or status, never in a CSI reply.

use std::fmt::Display;

use tokio::task::JoinError;

use crate::{host::error::HostError, kube::error::ApiError, model::error::ModelError};

pub type Result<T, E = PodError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum PodError {
    #[error("cannot fetch {what}: {problem}")]
    Fetch { what: String, problem: String },
    #[error(transparent)]
    Model(#[from] ModelError),
    #[error(transparent)]
    Host(#[from] HostError),
    #[error(transparent)]
    Api(#[from] ApiError),
}

impl PodError {
    pub fn fetch(what: impl Display, problem: impl Display) -> Self {
        Self::Fetch { what: what.to_string(), problem: problem.to_string() }
    }
}

impl From<JoinError> for PodError {
    fn from(error: JoinError) -> Self {
        Self::Host(error.into())
    }
}
