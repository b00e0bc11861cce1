//! The external snapshotter's resources, which a cluster may lack.

use kube::{
    Client,
    api::{ApiResource, GroupVersionKind},
};

use super::{api::call, error::Result};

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
