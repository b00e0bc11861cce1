//! Shared volumes, as the listing commands and `explain` see them.

use kube::{Client, ResourceExt};

use crate::kube::{
    api::list_all,
    crds::{shared_volume_status::Phase, shared_volumes::Scope},
    error::Result,
    object::dynamic_api,
    shared_volume::{status_of, uid_of},
};

pub struct SharedVolumeSummary {
    /// A ClusterSharedVolume has none.
    pub namespace: Option<String>,
    pub name: String,
    /// The name of the claim that the volume's pods are given, in any namespace.
    pub claim: String,
    /// The PersistentVolume that holds the data.
    pub volume_name: Option<String>,
    /// Why the volume is not ready.
    pub problem: Option<String>,
    pub sync_error: Option<String>,
    pub sync_warning: Option<String>,
    pub synced_at: Option<String>,
}

/// Lists the shared volumes of both kinds, in all namespaces.
pub async fn shared_volumes(client: &Client) -> Result<Vec<SharedVolumeSummary>> {
    read(client, &Scope::ALL, None).await
}

/// Lists the SharedVolumes of one namespace, or of all.
pub async fn shared_volumes_in(client: &Client, namespace: Option<&str>) -> Result<Vec<SharedVolumeSummary>> {
    read(client, &[Scope::Namespaced], namespace).await
}

async fn read(client: &Client, scopes: &[Scope], namespace: Option<&str>) -> Result<Vec<SharedVolumeSummary>> {
    let mut all = Vec::new();
    for resource in scopes.iter().copied().map(Scope::resource) {
        for volume in list_all(&resource.plural, &dynamic_api(client, &resource, namespace), None).await? {
            let status = status_of(&volume);
            let phase = status.phase;
            all.push(SharedVolumeSummary {
                sync_warning: status.sync_warning().map(String::from),
                namespace: volume.namespace(),
                name: volume.name_any(),
                claim: uid_of(&volume.metadata).map(|uid| uid.consumer_claim()).unwrap_or_default(),
                volume_name: status.persistent_volume_name,
                problem: (phase != Phase::Ready).then(|| status.message.unwrap_or_else(|| format!("it is {phase:?}"))),
                sync_error: status.last_sync_error,
                synced_at: status.last_sync_success_time,
            });
        }
    }
    Ok(all)
}
