//! The journals of the commands that replace a PersistentVolume. A later run resumes from the journal.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::id::VolumeId;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "cistern.dev", version = "v1alpha1", kind = "Adoption", category = "cistern")]
#[kube(doc = "The journal of a `cistern adopt` that has not ended. It has the name of the PersistentVolume.")]
#[kube(printcolumn(name = "Next step", type_ = "string", json_path = ".spec.step"))]
#[serde(rename_all = "camelCase")]
pub struct AdoptionSpec {
    #[schemars(with = "i32")]
    pub format_version: u32,
    /// The PersistentVolume as it was, in JSON.
    pub original: String,
    /// The node that has the volume's LV.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Cistern only mounts the storage, and never deletes it.
    pub mount_only: bool,
    pub step: AdoptionStep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum AdoptionStep {
    RemoveOldVolume,
    StopPods,
    TakeOverStorage,
    SaveNewVolume,
    RemoveOldResource,
    RollBack,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "cistern.dev", version = "v1alpha1", kind = "Move", category = "cistern")]
#[kube(doc = "The journal of a `cistern move` that has not ended. It has the name of the PersistentVolume.")]
#[kube(printcolumn(name = "Claim", type_ = "string", json_path = ".spec.claim"))]
#[kube(printcolumn = r#"{"name": "From", "type": "string", "jsonPath": ".spec.from"}"#)]
#[kube(printcolumn = r#"{"name": "To", "type": "string", "jsonPath": ".spec.to"}"#)]
#[kube(printcolumn = r#"{"name": "Next step", "type": "string", "jsonPath": ".spec.step"}"#)]
#[serde(rename_all = "camelCase")]
pub struct MoveSpec {
    #[schemars(with = "i32")]
    pub format_version: u32,
    /// The claim's namespace and name.
    pub claim: String,
    /// The PersistentVolume as it was, in JSON.
    pub original: String,
    pub source: VolumeId,
    pub copy: VolumeId,
    pub from: String,
    pub to: String,
    pub pool: String,
    pub step: MoveStep,
    /// When the source was fenced, in milliseconds since 1970.
    pub fenced_at: Option<i64>,
}

/// From Switch on, there is no way back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum MoveStep {
    Abort,
    Unfence,
    Copy,
    Fence,
    LastChanges,
    Switch,
    RemoveSource,
}
