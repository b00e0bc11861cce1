//! Cistern's CRDs, which `cistern crds` prints. This file has those of records and node reports.
//!
//! Each schema is derived from the type that every process reads and writes, so the two cannot differ. Doc comments on
//! those types become the schemas' descriptions.

pub mod mirrors;
pub mod operations;
pub mod policies;
pub mod shared_volume_source;
pub mod shared_volume_status;
pub mod shared_volumes;
pub mod volume_report;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSONSchemaProps};
use kube::{
    CustomResource, CustomResourceExt,
    api::{ApiResource, GroupVersionKind},
};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use self::{
    mirrors::MirrorRelationship,
    operations::{Adoption, Drain, Failover, Move, Revert},
    policies::{ExportPolicy, SnapshotPolicy, VolumeReference},
    volume_report::VolumeReport,
};
use crate::model::{
    id::Kind,
    node::NodeReport,
    record::{status::Status, stored::StoredSpec},
};

pub const GROUP: &str = "cistern.dev";
pub const VERSION: &str = "v1alpha1";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "cistern.dev", version = "v1alpha1", kind = "NodePools", plural = "nodepools", category = "cistern")]
#[kube(doc = "The pools of one node, as its agent last saw them.")]
#[kube(printcolumn(name = "Default pool", type_ = "string", json_path = ".spec.pools[?(@.default==true)].name"))]
#[kube(printcolumn(name = "Available", type_ = "integer", json_path = ".spec.pools[?(@.default==true)].available"))]
pub struct NodePoolsSpec {
    #[serde(flatten, deserialize_with = "stored_report")]
    pub report: NodeReport,
}

fn stored_report<'de, D: Deserializer<'de>>(deserializer: D) -> Result<NodeReport, D::Error> {
    Value::deserialize(deserializer).map(|stored| NodeReport::from_stored(&stored))
}

/// Exists only for its schema, which all kinds of record share.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "cistern.dev", version = "v1alpha1", kind = "AnyRecord", status = "Status", category = "cistern")]
struct AnyRecordSpec {
    #[serde(flatten)]
    spec: StoredSpec,
}

/// The schema of a record's `spec` and `status`.
pub fn record_schema() -> Option<JSONSchemaProps> {
    AnyRecord::crd().spec.versions.pop()?.schema?.open_api_v3_schema
}

pub fn resource(kind: Kind) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, describe(kind).0))
}

fn describe(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::Local => ("LogicalVolume", "A volume in a pool on one node."),
        Kind::Nfs => ("NfsVolume", "A directory on an NFS export."),
        Kind::LocalSnapshot => ("LogicalSnapshot", "A snapshot of a LogicalVolume, in the same pool."),
        Kind::NfsSnapshot => ("NfsSnapshot", "A copy of an NfsVolume, on the same export."),
    }
}

pub fn all() -> serde_json::Result<Vec<CustomResourceDefinition>> {
    Kind::ALL
        .into_iter()
        .map(record_crd)
        .chain([NodePools::crd(), ExportPolicy::crd(), SnapshotPolicy::crd(), VolumeReference::crd()].map(Ok))
        .chain([MirrorRelationship::crd(), VolumeReport::crd()].map(Ok))
        .chain([Adoption::crd(), Move::crd(), Drain::crd(), Revert::crd(), Failover::crd()].map(written_whole).map(Ok))
        .collect()
}

/// Spec and status then change together in one conditional write, which a status subresource would split.
fn written_whole(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    crd.spec.versions.iter_mut().for_each(|version| version.subresources = None);
    crd
}

fn record_crd(kind: Kind) -> serde_json::Result<CustomResourceDefinition> {
    let resource = resource(kind);
    let mut crd = serde_json::to_value(written_whole(AnyRecord::crd()))?;
    crd["metadata"]["name"] = json!(format!("{}.{GROUP}", resource.plural));
    crd["spec"]["names"] = json!({"kind": resource.kind, "plural": resource.plural, "categories": ["cistern"]});

    let version = &mut crd["spec"]["versions"][0];
    version["additionalPrinterColumns"] = columns(kind);

    let schema = &mut version["schema"]["openAPIV3Schema"];
    schema["title"] = json!(resource.kind);
    schema["description"] =
        json!(format!("{} Cistern manages it; deleting it by hand destroys nothing.", describe(kind).1));
    schema["properties"]["spec"]["description"] = json!("What should exist.");
    schema["properties"]["spec"]["x-kubernetes-validations"] = json!([
        {"rule": "self.volumeId == oldSelf.volumeId", "message": "volumeId cannot change"},
        {"rule": "self.state != 'Provisional' || oldSelf.state == 'Provisional'", "message": "nothing returns to Provisional"},
    ]);
    serde_json::from_value(crd)
}

fn columns(kind: Kind) -> Value {
    let place = if kind.is_local() {
        ("Pool", "string", ".status.allocation.pool", 0)
    } else {
        ("Server", "string", ".spec.storage.nfs.server", 0)
    };
    let origin = if kind.is_snapshot() {
        [("Source", "string", ".spec.source", 0), ("Group", "string", ".spec.group.id", 1)]
    } else {
        [("Namespace", "string", ".spec.claim.namespace", 0), ("Claim", "string", ".spec.claim.name", 0)]
    };
    let columns = [
        origin[0],
        origin[1],
        ("Node", "string", ".spec.node", 0),
        place,
        ("Bytes", "integer", ".status.allocation.size", 0),
        ("State", "string", ".spec.state", 0),
        ("Phase", "string", ".status.phase", 0),
        ("Age", "date", ".metadata.creationTimestamp", 0),
        ("Volume", "string", ".spec.volumeName", 1),
        ("Obstacle", "string", ".status.obstacle", 1),
    ];
    columns
        .map(|(name, kind, path, priority)| json!({"name": name, "type": kind, "jsonPath": path, "priority": priority}))
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The API server accepts any path, and `kubectl get` then shows an empty column.
    #[test]
    fn every_printer_column_names_a_field_of_its_schema() {
        for crd in all().unwrap().into_iter().chain(shared_volumes::definitions()) {
            let version = json!(crd.spec.versions[0]);
            for column in version["additionalPrinterColumns"].as_array().into_iter().flatten() {
                let path = column["jsonPath"].as_str().unwrap();
                let mut schema = &version["schema"]["openAPIV3Schema"];
                // An index or a filter, in brackets, leads to an item of a list.
                for (index, part) in path.split(['[', ']']).enumerate() {
                    schema = match index % 2 {
                        0 => part.split('.').skip(1).fold(schema, |schema, name| &schema["properties"][name]),
                        _ => &schema["items"],
                    };
                }
                assert!(path.starts_with(".metadata.") || schema.is_object(), "{}: {path}", crd.spec.names.kind);
            }
        }
    }
}
