//! Shared volumes, as the listing commands and `explain` see them.

use kube::{Client, ResourceExt};
use serde::Deserialize;

use super::{
    Scope,
    consumers::claim_name,
    status::{Phase, Status},
};
use crate::{
    model::error::Result,
    share::{key::Key, object::api},
    store::kube_api::list_all,
};

pub struct Summary {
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

pub async fn summaries(client: &Client) -> Result<Vec<Summary>> {
    let mut all = Vec::new();
    for resource in Scope::ALL.map(Scope::resource) {
        for volume in list_all(&resource.plural, &api(client, &resource, None), None).await? {
            let status = Status::deserialize(&volume.data["status"]).unwrap_or_default();
            let key = volume.uid().as_deref().and_then(Key::of_uid);
            let phase = status.phase;
            all.push(Summary {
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
