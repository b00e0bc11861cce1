//! Shared volumes, as the listing commands and `explain` see them.

use kube::{Client, ResourceExt};
use serde::Deserialize;

use super::{
    consumers::claim_name,
    definition::Scope,
    status::{Phase, Status},
};
use crate::{
    controller::{
        error::Result,
        shares::{key::Key, object::api},
    },
    kube::api::list_all,
};

pub struct SharedVolumeSummary {
    /// A ClusterSharedVolume has none.
    pub namespace: Option<String>,
    pub name: String,
    /// The name of the claim that its pods are given, in any namespace.
    pub claim: String,
    /// The PersistentVolume that holds its data.
    pub volume_name: Option<String>,
    /// Why it is not ready.
    pub problem: Option<String>,
    pub sync_error: Option<String>,
    pub synced_at: Option<String>,
}

pub async fn shared_volumes(client: &Client) -> Result<Vec<SharedVolumeSummary>> {
    let mut all = Vec::new();
    for resource in Scope::ALL.map(Scope::resource) {
        for volume in list_all(&resource.plural, &api(client, &resource, None), None).await? {
            let status = Status::deserialize(&volume.data["status"]).unwrap_or_default();
            let key = volume.uid().as_deref().and_then(Key::of_uid);
            let phase = status.phase;
            all.push(SharedVolumeSummary {
                namespace: volume.namespace(),
                name: volume.name_any(),
                claim: key.as_ref().map(claim_name).unwrap_or_default(),
                volume_name: status.persistent_volume_name,
                problem: (phase != Phase::Ready).then(|| status.message.unwrap_or_else(|| format!("it is {phase:?}"))),
                sync_error: status.last_sync_error,
                synced_at: status.last_sync_success_time,
            });
        }
    }
    Ok(all)
}
