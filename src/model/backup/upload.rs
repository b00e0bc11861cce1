//! What records say about backups. A snapshot's record orders its own upload, and goes once the bucket has all of it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::id::RepositoryName;
use crate::model::{claim::ClaimRef, size::Bytes};

/// Makes the snapshot a backup: its agent is to upload it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Upload {
    /// The name of the backup target.
    pub target: String,
    /// The volume's repository within that target.
    pub repository: RepositoryName,
    /// The claim that had the volume when the snapshot was taken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<SavedClaim>,
}

/// What `cistern restore` needs to make a claim again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SavedClaim {
    pub namespace: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_class: Option<String>,
    pub access_modes: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Only those of Cistern's annotations that apply to a restored volume.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UploadStatus {
    /// The bytes of the snapshot that have been read, out of `total`.
    pub read: Bytes,
    /// The bytes that have to be read. Zero for an NFS snapshot, whose size is not known beforehand.
    pub total: Bytes,
    /// The bytes that have been sent to the bucket.
    pub sent: Bytes,
    /// Where an interrupted upload goes on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<Checkpoint>,
    /// True once all of the backup is in the bucket.
    pub done: bool,
    /// True if the snapshot can tell the volume's next backup which blocks have changed.
    pub is_base: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Checkpoint {
    /// The bytes before this offset have been read.
    pub offset: Bytes,
    /// The id of the tree, in the repository, that lists those bytes.
    pub tree: String,
    /// The size of that tree's chunks.
    pub chunk: Bytes,
}

/// How old the volume's last good backup is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupAge {
    /// The point in time that the backup holds or, until there is one, when the first was asked for. In Unix seconds.
    pub as_of: i64,
    /// The claim that had the volume at the latest attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<ClaimRef>,
}
