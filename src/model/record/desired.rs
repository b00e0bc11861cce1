//! The part of a record that changes over its life: what the controller wants the agent to bring about.

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{
    annotations::SeenAnnotations,
    backup::{
        id::RepositoryName,
        upload::{BackupAge, Upload},
    },
    claim::{ClaimName, Tenure},
    grant::Grant,
    id::VolumeId,
    intake::Intake,
    limits::IoLimits,
    replication::Replication,
    settings::Origin,
    size_range::SizeRange,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Desired {
    pub state: State,
    pub size: SizeRange,
    #[serde(default, skip_serializing_if = "Tenure::is_plain")]
    pub tenure: Tenure,
    /// True if the record was Doomed because no pod can have used the volume. Any sign of use makes it Kept again.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub doomed_as_unused: bool,
    /// The namespace whose allowance it counts against. If absent, that of its claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
}

/// Provisional: no PersistentVolume has taken the volume over yet. Kept: the storage may hold data.
/// Doomed: the agent is to remove the storage. Retired: the node or disk is lost, so the record is
/// about to go and the storage is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    Provisional,
    Kept,
    Doomed,
    Retired,
}

/// The fields that only a volume has, or only a snapshot. The record's id decides which.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Details {
    Volume(VolumeDetails),
    Snapshot(SnapshotDetails),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeDetails {
    #[serde(skip_serializing_if = "IoLimits::is_empty")]
    pub limits: IoLimits,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// The claims of other namespaces that may use the volume.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub grants: Vec<Grant>,
    /// True once the volume's own PersistentVolume has been deleted. The volume is then deleted with its last grant.
    #[serde(skip_serializing_if = "Not::not")]
    pub released: bool,
    /// Set while data is copied in. NodeStageVolume refuses the volume until it is cleared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub intake: Option<Box<Intake>>,
    /// Set while a move copies the last changes. NodeStageVolume refuses the volume.
    #[serde(skip_serializing_if = "Not::not")]
    pub fenced: bool,
    /// The claims that were promoted from mirrors of this volume. While there is one, no pod is given the volume.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaced_by: Vec<ClaimName>,
    /// True to create the volume even if an earlier claim of the same name has storage without a record.
    #[serde(skip_serializing_if = "Not::not")]
    pub ignores_orphans: bool,
    /// For a volume that is restored from a backup, the repository that has its `source`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restored_from: Option<RepositoryName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_backup: Option<Box<BackupAge>>,
    /// For a volume with replicas, its legs and its primary.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replication: Option<Box<Replication>>,
    /// The annotations of its claim that have been dealt with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<SeenAnnotations>,
    /// Since when, in Unix seconds, it has waited for its pod's other claims. No call has given it out yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_since: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SnapshotDetails {
    /// For a snapshot that Cistern has taken for a transfer, the id of the volume whose intake needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serves: Option<VolumeId>,
    /// The certificate fingerprints of the controllers that may ask which of this snapshot's blocks are in use.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub examiners: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upload: Option<Box<Upload>>,
}
