//! The custom resources that claims' annotations refer to.

use croner::Cron;
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    kube::error::Result,
    model::{error::ModelError, export_policy::ExportRule},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "cistern.dev",
    version = "v1alpha1",
    kind = "ExportPolicy",
    plural = "exportpolicies",
    category = "cistern"
)]
#[kube(doc = "Who may mount the shares whose claims name it, and as which user.")]
pub struct ExportPolicySpec {
    /// The first rule that covers a client applies. A client that no rule covers is refused.
    #[schemars(length(max = 64))]
    pub rules: Vec<ExportRule>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "cistern.dev",
    version = "v1alpha1",
    kind = "SnapshotPolicy",
    plural = "snapshotpolicies",
    category = "cistern"
)]
#[kube(doc = "When the claims that name it get VolumeSnapshots, and how many of them stay.")]
#[kube(printcolumn(name = "Schedule", type_ = "string", json_path = ".spec.schedule"))]
#[kube(printcolumn(name = "Keep", type_ = "integer", json_path = ".spec.keep"))]
#[serde(rename_all = "camelCase")]
pub struct SnapshotPolicySpec {
    /// When snapshots are taken, as for cron, in UTC, with seconds as an optional first field.
    #[schemars(length(max = 128))]
    pub schedule: String,
    /// How many ready snapshots stay.
    #[schemars(with = "i32", range(min = 1, max = 1000))]
    pub keep: usize,
    /// The class of the snapshots. If absent, the cluster's default for Cistern.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume_snapshot_class_name: Option<String>,
}

impl SnapshotPolicy {
    pub fn parse_schedule(&self) -> Result<Cron, ModelError> {
        let invalid = |error| ModelError::invalid(format!("the schedule of SnapshotPolicy {}", self.name_any()), error);
        self.spec.schedule.parse().map_err(invalid)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "cistern.dev", version = "v1alpha1", kind = "VolumeReference", namespaced, category = "cistern")]
#[kube(doc = "This namespace's consent to its claims sharing the volume of a claim in another.")]
#[kube(printcolumn(name = "Namespace", type_ = "string", json_path = ".spec.pvcNamespace"))]
#[kube(printcolumn = r#"{"name": "Claim", "type": "string", "jsonPath": ".spec.pvcName"}"#)]
#[serde(rename_all = "camelCase")]
pub struct VolumeReferenceSpec {
    pub pvc_name: String,
    pub pvc_namespace: String,
}
