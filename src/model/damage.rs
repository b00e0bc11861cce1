//! Stored things that cannot be read, or are missing. `docs/recovery.md` says how to deal with each kind.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::id::{RecordKey, VolumeId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Damage {
    /// The volume or snapshot that cannot be used because of it, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<VolumeId>,
    /// Names what is damaged, and says how.
    pub problem: String,
}

impl Damage {
    /// Keeps a node's report well within what etcd stores in one object.
    pub const MAX_REPORTED: usize = 200;
    /// An error can quote the garbage that caused it.
    const MAX_CHARS: usize = 500;

    pub fn new(volume: Option<&VolumeId>, problem: impl std::fmt::Display) -> Self {
        Self { volume: volume.cloned(), problem: problem.to_string().chars().take(Self::MAX_CHARS).collect() }
    }
}

/// A record that exists and cannot be read. Its storage is no orphan, and nothing is done to it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnreadableRecord {
    pub key: RecordKey,
    pub problem: String,
}
