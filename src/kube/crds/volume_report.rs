//! What a tenant may know of its namespace's volumes. Records have no namespace, so tenants get no right to those.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{row::VolumeRow, size::Bytes};

/// The name of each namespace's report.
pub const REPORT_NAME: &str = "cistern";
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "cistern.dev", version = "v1alpha1", kind = "VolumeReport", namespaced, category = "cistern")]
#[kube(doc = "A namespace's volumes and snapshots, as the controller last saw them.")]
#[kube(printcolumn(name = "Stored", type_ = "integer", json_path = ".spec.stored"))]
#[kube(printcolumn = r#"{"name": "Allowance", "type": "integer", "jsonPath": ".spec.allowance"}"#)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeReportSpec {
    #[schemars(with = "i32")]
    pub format_version: u32,
    /// The bytes that count against the allowance.
    pub stored: Bytes,
    pub allowance: Option<Bytes>,
    /// The volumes, and then the snapshots.
    pub rows: Vec<VolumeRow>,
    /// How many more rows there are than the report has room for.
    #[schemars(with = "i32")]
    pub omitted: usize,
}
