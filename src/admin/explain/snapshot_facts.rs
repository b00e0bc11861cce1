//! All that there is to read about one VolumeSnapshot.

use std::sync::Arc;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Api, Client, ResourceExt, api::DynamicObject};

use super::installation::{Installation, is_ignored};
use crate::{
    admin::error::Result,
    kube::{
        api::{call, list_all, unless_gone},
        claims::{Claim, Claims},
        events::words_of_call,
        object::dynamic_api,
        snapshots::{handle_in, snapshot_class_resource, snapshot_content_resource, snapshot_resource},
    },
    model::{claim::ClaimName, names::is_plain_name, record::Record},
    store::Store,
};

pub struct SnapshotFacts {
    pub snapshot: DynamicObject,
    pub content: Option<DynamicObject>,
    pub classes: Vec<DynamicObject>,
    /// The claim that it is taken of, if that exists.
    pub claim: Option<Claim>,
    /// The handle of that claim's PersistentVolume. Empty for another driver's volume.
    pub claim_handle: Option<String>,
    pub record: Option<Arc<Record>>,
    /// The record has waited for its agent, and nothing has happened.
    pub is_ignored: bool,
}

impl SnapshotFacts {
    /// Returns `None` if the snapshot does not exist. The cluster must have the snapshot CRDs.
    pub async fn read(
        client: &Client,
        store: &dyn Store,
        installation: &Installation,
        name: &ClaimName,
    ) -> Result<Option<Self>> {
        let api = dynamic_api(client, &snapshot_resource(), Some(&name.namespace));
        let Some(snapshot) = get(&api, Some(&name.name)).await? else { return Ok(None) };
        let (source, status) = (&snapshot.data["spec"]["source"], &snapshot.data["status"]);
        let content_name =
            status["boundVolumeSnapshotContentName"].as_str().or(source["volumeSnapshotContentName"].as_str());
        let content = get(&dynamic_api(client, &snapshot_content_resource(), None), content_name).await?;
        let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &name.namespace);
        let claim = get(&claims, source["persistentVolumeClaimName"].as_str()).await?.map(Claim::from);
        let claim_handle = match &claim {
            Some(claim) => Claims::new(client.clone()).bound_handle(claim).await?,
            None => None,
        };
        // Until the content has a handle, the record is known by the name that the sidecar gave it.
        let (handle, csi_name) =
            (content.as_ref().and_then(handle_in), format!("snapshot-{}", snapshot.uid().unwrap_or_default()));
        let is_its = |record: &&Arc<Record>| {
            handle.map_or(record.identity.volume_name == csi_name, |handle| record.handle() == handle)
        };
        let record = installation.inventory.records.iter().find(is_its).cloned();
        Ok(Some(Self {
            classes: list_all("VolumeSnapshotClasses", &dynamic_api(client, &snapshot_class_resource(), None), None)
                .await?,
            is_ignored: is_ignored(store, record.as_deref()).await?,
            snapshot,
            content,
            claim,
            claim_handle,
            record,
        }))
    }

    /// The last error, without gRPC's framing and the sidecar's quoting.
    pub fn error(&self) -> Option<String> {
        let message = self.whole_error()?;
        let words = words_of_call(message).unwrap_or(message);
        Some(words.strip_suffix('"').unwrap_or(words).replace("\\\"", "\""))
    }

    pub fn has_no_room(&self) -> bool {
        self.whole_error().is_some_and(|message| message.contains("code = ResourceExhausted"))
    }

    /// That of the snapshotter sidecar, or else of the snapshot controller.
    fn whole_error(&self) -> Option<&str> {
        self.content
            .iter()
            .chain([&self.snapshot])
            .find_map(|object| object.data["status"]["error"]["message"].as_str())
    }
}

async fn get<K: Clone + std::fmt::Debug + serde::de::DeserializeOwned>(
    api: &Api<K>,
    name: Option<&str>,
) -> Result<Option<K>> {
    let Some(name) = name.filter(|name| is_plain_name(name, 253)) else { return Ok(None) };
    Ok(call("read", name, unless_gone(api.get(name))).await?)
}
