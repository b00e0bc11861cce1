//! A PersistentVolume and a claim, bound to each other, through which pods reach storage that something else owns.
//! The PersistentVolume is retained, so whoever deletes either of them deletes no data.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};

use super::{
    Shares,
    key::Key,
    object::{Object, resource_of, text},
    workload::labels,
};
use crate::{
    controller::error::Result,
    model::{DRIVER_NAME, error::ModelError, mount_options::MountOptions, size::Bytes},
};

pub struct Portal {
    pub volume: Object,
    pub claim: Object,
    namespace: String,
}

/// What a portal leads to.
#[derive(Clone)]
pub struct Destination {
    /// The PersistentVolume's name if absent.
    pub handle: Option<String>,
    pub attributes: BTreeMap<String, String>,
    pub options: MountOptions,
    pub access_mode: &'static str,
    pub size: Bytes,
}

impl Shares {
    pub(super) fn portal(&self, volume: &str, namespace: &str, claim: &str) -> Portal {
        Portal {
            volume: self.global::<PersistentVolume>(volume),
            claim: Object::new(&self.client, resource_of::<PersistentVolumeClaim>(), Some(namespace), claim),
            namespace: namespace.into(),
        }
    }
}

impl Portal {
    /// Returns the PersistentVolume.
    pub async fn open(&self, key: &Key, component: &str, to: &Destination) -> Result<Value> {
        let (metadata, size) = (json!({"labels": labels(key, component)}), json!({"storage": to.size.0.to_string()}));
        let handle = to.handle.as_ref().unwrap_or(&self.volume.name);
        let spec = json!({
            "accessModes": [to.access_mode],
            "capacity": size,
            "claimRef": {"namespace": self.namespace, "name": self.claim.name},
            "csi": {"driver": DRIVER_NAME, "volumeHandle": handle, "volumeAttributes": to.attributes},
            "mountOptions": to.options,
            "persistentVolumeReclaimPolicy": "Retain",
        });
        let volume = self.volume.apply(json!({"metadata": metadata, "spec": spec})).await?;
        let claim = self.claim.get().await?;
        if claim.as_ref().is_some_and(|claim| claim["spec"]["volumeName"] != *self.volume.name) {
            return Err(ModelError::not_ours(&self.claim, "Cistern did not make it; delete it").into());
        }
        unbind_from_earlier_claim(&self.volume, &volume, claim.as_ref()).await?;
        if claim.is_none() {
            let spec = json!({
                "accessModes": [to.access_mode],
                "resources": {"requests": size},
                "storageClassName": "",
                "volumeName": self.volume.name,
            });
            self.claim.create(json!({"metadata": metadata, "spec": spec})).await?;
        }
        Ok(volume)
    }

    /// The PersistentVolume goes last, since it is what shows that there is a claim.
    pub async fn close(&self) -> Result<()> {
        if let Some(claim) =
            self.claim.get().await?.filter(|claim| text(&claim["spec"]["volumeName"]) == self.volume.name)
        {
            self.claim.remove_as_read(&claim).await?;
        }
        self.volume.remove().await
    }
}

/// A PersistentVolume remembers the UID of a claim that was deleted, and would refuse the next one of that name.
pub async fn unbind_from_earlier_claim(object: &Object, volume: &Value, claim: Option<&Value>) -> Result<()> {
    let bound_to = &volume["spec"]["claimRef"]["uid"];
    if !bound_to.is_null() && claim.is_none_or(|claim| claim["metadata"]["uid"] != *bound_to) {
        object.patch(volume, json!({"spec": {"claimRef": {"uid": null, "resourceVersion": null}}})).await?;
    }
    Ok(())
}
