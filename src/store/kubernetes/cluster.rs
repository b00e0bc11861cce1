//! Facts about the cluster as a whole, read live.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::{Namespace, PersistentVolume};
use kube::{Api, Client};

use crate::{
    kube::{
        api::{call, handle_of, list_each},
        error::{ApiError, Result},
    },
    model::{cluster::ClusterId, handle::Handle, id::VolumeId},
};

/// Returns the cluster's identity. Kubernetes has none, but kube-system cannot be deleted, so its UID lasts as long as
/// etcd's data.
pub async fn id(client: &Client) -> Result<ClusterId> {
    const NAME: &str = "kube-system";
    let api = Api::<Namespace>::all(client.clone());
    let found = call("read namespace", NAME, api.get_metadata(NAME)).await?.metadata;
    let (uid, created) = found
        .uid
        .zip(found.creation_timestamp)
        .ok_or_else(|| ApiError::unreadable("namespace kube-system", "it has no UID"))?;
    Ok(ClusterId { uid, created_at: created.0.as_second() })
}

/// Returns the ids that PersistentVolumes name, directly or through a grant.
pub async fn volumes_in_use(client: &Client) -> Result<HashSet<VolumeId>> {
    let (api, mut ids) = (Api::<PersistentVolume>::all(client.clone()), HashSet::new());
    let volume_id = |handle: &str| Handle::parse(handle).claimed_volume();
    list_each("PersistentVolumes", &api, None, |volume| ids.extend(handle_of(&volume).and_then(volume_id))).await?;
    Ok(ids)
}
