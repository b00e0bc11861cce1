//! The resource that says whether a claim is a mirror of another.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, KubeSchema, CustomResource)]
#[kube(group = "cistern.dev", version = "v1alpha1", kind = "MirrorRelationship", namespaced, category = "cistern")]
#[kube(shortname = "mirror", status = "MirrorStatus")]
#[kube(
    doc = "Makes a claim a copy of another, on another node. Writes since the last transfer are lost with that one."
)]
#[kube(printcolumn(name = "Claim", type_ = "string", json_path = ".spec.volumeMappings[0].localPVCName"))]
#[kube(printcolumn = r#"{"name": "Source", "type": "string", "jsonPath": ".spec.volumeMappings[0].remotePVCName"}"#)]
#[kube(printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#)]
#[kube(printcolumn = r#"{"name": "Lag", "type": "date", "jsonPath": ".status.syncedAt"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[serde(rename_all = "camelCase")]
pub struct MirrorRelationshipSpec {
    pub state: MirrorState,
    /// The mirror's claim and its source. The list has exactly one entry.
    #[schemars(length(min = 1, max = 1))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("the claims cannot change"))]
    pub volume_mappings: Vec<VolumeMapping>,
    /// When transfers start, as for cron, in UTC, with seconds as an optional first field. Every five minutes if
    /// absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    pub replication_schedule: Option<String>,
    /// The most bytes a second that a transfer sends, such as 100Mi.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    pub bandwidth_limit: Option<String>,
    /// Where a new mirror is made. If absent, on the node with the most room besides its source's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub node: Option<String>,
    /// A promotion does not wait for the last changes of a source that is alive, and so goes without them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub force: Option<bool>,
    /// The source's snapshot is taken alone, even if a pod mounts it together with other mirrored claims.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub independent: Option<bool>,
}

/// established: a new claim follows its source. promoted: pods can mount the claim, and no longer its source.
/// reestablished: a claim that pods have used is overwritten, and follows its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MirrorState {
    Established,
    Promoted,
    Reestablished,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct VolumeMapping {
    /// The claim that is written to.
    #[serde(rename = "localPVCName")]
    #[schemars(length(min = 1, max = 253))]
    pub local: String,
    /// The claim, in the same namespace, that the mirror follows.
    #[serde(rename = "remotePVCName")]
    #[schemars(length(min = 1, max = 253))]
    pub remote: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MirrorStatus {
    pub state: Option<Condition>,
    pub message: Option<String>,
    /// The mirror has all that was written before this time.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub synced_at: Option<Time>,
    /// The time since syncedAt. Updated at least once a minute.
    pub lag_seconds: Option<i64>,
    /// The bytes that the latest finished transfer sent.
    pub transferred_bytes: Option<i64>,
    /// The claim has been a mirror since it was last promoted, so `reestablished` has been acted on.
    pub followed: bool,
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Establishing,
    Established,
    Promoting,
    Promoted,
    Reestablishing,
    Failed,
    Invalid,
}

impl MirrorRelationshipSpec {
    pub fn local(&self) -> &str {
        self.volume_mappings.first().map_or("", |mapping| &mapping.local)
    }

    pub fn remote(&self) -> &str {
        self.volume_mappings.first().map_or("", |mapping| &mapping.remote)
    }

    pub fn may_be_on(&self, node: &str, node_of_source: &str) -> bool {
        self.node.as_deref().map_or(node != node_of_source, |named| node == named)
    }
}
