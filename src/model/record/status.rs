//! The part of a record that says what its agent has done.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::placement::Allocation;
use crate::model::{claim::Tenure, failure::Fault, intake::Progress, limits::IoLimits};

/// What the agent has done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: Phase,
    /// Written before any storage is touched. While it is absent, there is nothing to remove.
    pub allocation: Option<Allocation>,
    /// For a copy, the point in time that it holds, in seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_at: Option<i64>,
    /// The limits that the agent has accepted.
    #[serde(skip_serializing_if = "IoLimits::is_empty")]
    pub limits: IoLimits,
    /// What the storage's own label says.
    #[serde(skip_serializing_if = "Tenure::is_plain")]
    pub tenure: Tenure,
    /// For a share, where its server listens. It stays the same until the share is deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub address: Option<IpAddr>,
    /// How far the latest pass of the volume's intake has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Box<Progress>>,
    /// Why the volume could not be made, or why its last change was rejected.
    pub failure: Option<Fault>,
    /// What is holding up the work in hand, or why a deletion was rejected.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Creating,
    Ready,
    Failed,
    Removing,
}

/// Stored as text for people to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
#[schemars(with = "String", description = "")]
pub enum Obstacle {
    /// Half-done work has changed agents, and the new agent has not taken it up yet.
    HandedOver,
    Other(String),
}

impl Obstacle {
    const HANDED_OVER: &str = "it has not yet taken over from an earlier agent";

    pub fn as_str(&self) -> &str {
        match self {
            Self::HandedOver => Self::HANDED_OVER,
            Self::Other(text) => text,
        }
    }
}

impl From<String> for Obstacle {
    fn from(text: String) -> Self {
        if text == Self::HANDED_OVER { Self::HandedOver } else { Self::Other(text) }
    }
}

impl From<Obstacle> for String {
    fn from(obstacle: Obstacle) -> Self {
        obstacle.as_str().into()
    }
}
