//! The external snapshotter's resources, which a cluster may lack.

use kube::{
    Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

use super::{api::call, error::Result};
use crate::model::{error::ModelError, parameters::Parameters};

pub const GROUP: &str = "snapshot.storage.k8s.io";
pub const HOW_TO_INSTALL: &str =
    "install the CRDs and the snapshot controller of kubernetes-csi/external-snapshotter; Cistern needs no restart";

pub fn snapshot_resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", "VolumeSnapshot"))
}

pub fn snapshot_content_resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", "VolumeSnapshotContent"))
}

pub fn snapshot_class_resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", "VolumeSnapshotClass"))
}

/// Whether the snapshot CRDs are installed.
pub async fn has_snapshot_api(client: &Client) -> Result<bool> {
    let groups = call("list", "API groups", client.list_api_groups()).await?.groups;
    Ok(groups.iter().any(|group| group.name == GROUP))
}

/// The handle of a VolumeSnapshotContent, whether it was taken here or written by hand.
pub fn handle_in(content: &DynamicObject) -> Option<&str> {
    content.data["status"]["snapshotHandle"].as_str().or(content.data["spec"]["source"]["snapshotHandle"].as_str())
}

pub fn parameters_of(class: &DynamicObject) -> Result<Parameters, ModelError> {
    Parameters::parse_for_snapshot(&serde_json::from_value(class.data["parameters"].clone()).unwrap_or_default())
}

pub fn is_backup_class(class: &DynamicObject) -> bool {
    parameters_of(class).is_ok_and(|parameters| !matches!(parameters.backup_target(), Ok(None)))
}
