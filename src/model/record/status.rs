//! The part of a record that says what its agent has done.

use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::placement::Allocation;
use crate::model::{
    backup::upload::UploadStatus,
    claim::Tenure,
    encryption::HeaderStatus,
    failure::Fault,
    intake::Progress,
    limits::IoLimits,
    replication::reports::{ArrayReport, LegReport},
    size::Bytes,
};

/// What the agent has done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub phase: Phase,
    /// Where the storage is, and its size. Written before any storage is touched, so while it is absent
    /// there is nothing to remove.
    pub allocation: Option<Allocation>,
    /// For a snapshot, restore or clone, the point in time that it holds, in Unix seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_at: Option<i64>,
    /// For a snapshot in a thin or file pool, the bytes that it holds, and so takes of its volume's snapshot reserve.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holds: Option<Bytes>,
    /// The I/O limits that the agent has accepted.
    #[serde(skip_serializing_if = "IoLimits::is_empty")]
    pub limits: IoLimits,
    /// The tenure that the agent has written into the storage's label.
    #[serde(skip_serializing_if = "Tenure::is_plain")]
    pub tenure: Tenure,
    /// For a share, the address of its NFS server. Stays the same until the share is deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub address: Option<IpAddr>,
    /// How far the latest pass of the volume's intake has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Box<Progress>>,
    /// For a snapshot that is a backup, how far its upload has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload: Option<Box<UploadStatus>>,
    /// For an encrypted volume or snapshot, what its header says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<Box<HeaderStatus>>,
    /// For a volume with replicas, an entry for each leg.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub legs: Vec<LegStatus>,
    /// For a volume with replicas, its resyncs and scrubs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub array: Option<Box<ArrayReport>>,
    /// Why the storage could not be created, or why the last change to the spec was rejected.
    pub failure: Option<Fault>,
    /// What is holding up the agent's current work, or why a deletion was rejected.
    pub obstacle: Option<Obstacle>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LegStatus {
    pub node: String,
    /// Absent for the leg on `spec.node`, whose storage the volume's own status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<LegStorage>,
    #[serde(flatten)]
    pub report: LegReport,
}

/// The fields of a volume's status that each leg has for itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LegStorage {
    pub phase: Phase,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation: Option<Allocation>,
    #[serde(skip_serializing_if = "Tenure::is_plain")]
    pub tenure: Tenure,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Fault>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Obstacle>,
}

impl Status {
    pub fn storage(&self) -> LegStorage {
        let Self { phase, allocation, tenure, failure, obstacle, .. } = self;
        LegStorage {
            phase: *phase,
            allocation: allocation.clone(),
            tenure: *tenure,
            failure: failure.clone(),
            obstacle: obstacle.clone(),
        }
    }

    pub fn set_storage(&mut self, LegStorage { phase, allocation, tenure, failure, obstacle }: LegStorage) {
        (self.phase, self.allocation, self.tenure) = (phase, allocation, tenure);
        (self.failure, self.obstacle) = (failure, obstacle);
    }

    pub fn leg(&self, node: &str) -> Option<&LegStatus> {
        self.legs.iter().find(|leg| leg.node == node)
    }

    /// Makes the entry if there is none.
    pub fn leg_mut(&mut self, node: &str) -> &mut LegStatus {
        let index = self.legs.iter().position(|leg| leg.node == node).unwrap_or_else(|| {
            self.legs.push(LegStatus { node: node.into(), ..LegStatus::default() });
            self.legs.len() - 1
        });
        &mut self.legs[index]
    }

    pub fn report_of(&self, node: &str) -> LegReport {
        self.leg(node).map(|leg| leg.report.clone()).unwrap_or_default()
    }
}

/// Pending: no storage has been touched. Creating: storage may exist where `allocation` says. Ready: the storage
/// exists. Failed: the storage could not be created. Removing: its removal has begun.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Creating,
    Ready,
    Failed,
    Removing,
}

/// What is holding up an agent. Stored as text for people to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "String", into = "String")]
#[schemars(with = "String", description = "")]
pub enum Obstacle {
    /// Half-done work has changed agents, and the new agent has not taken it up yet.
    HandedOver,
    /// The work needs space that deleted volumes are about to give back.
    Wiping,
    Other(String),
}

impl Obstacle {
    const HANDED_OVER: &str = "it has not yet taken over from an earlier agent";
    const WIPING: &str = "it needs space that deleted volumes hold until they are wiped; see `cistern pools`";

    pub fn as_str(&self) -> &str {
        match self {
            Self::HandedOver => Self::HANDED_OVER,
            Self::Wiping => Self::WIPING,
            Self::Other(text) => text,
        }
    }
}

impl From<String> for Obstacle {
    fn from(text: String) -> Self {
        match text.as_str() {
            Self::HANDED_OVER => Self::HandedOver,
            Self::WIPING => Self::Wiping,
            _ => Self::Other(text),
        }
    }
}

impl From<Obstacle> for String {
    fn from(obstacle: Obstacle) -> Self {
        obstacle.as_str().into()
    }
}
