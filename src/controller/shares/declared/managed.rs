//! The storage of a shared volume whose server Cistern runs: a claim of any class, in Cistern's namespace.
//!
//! Its PersistentVolume is retained for as long as the shared volume lives, so deleting that namespace loses nothing.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};

use super::{identity::OWNER, status::Status, volume::SharedVolume};
use crate::{
    controller::{
        error::Result,
        shares::{
            Shares,
            key::Key,
            object::{is_terminating, text},
            portal::Destination,
            server::Server,
            workload::{COMPONENT_LABEL, labels},
        },
    },
    kube::error::ApiError,
    model::{
        error::ModelError,
        mount_options::MountOptions,
        settings::Settings,
        share::{self, LABEL},
        size::Bytes,
    },
};

pub const DATA: &str = "share-data";
const OWN_POLICY: &str = "cistern.dev/policy-before-share";

impl Shares {
    /// Also says whether it is served, and safe.
    pub(super) async fn provide_managed(
        &self,
        volume: &SharedVolume,
        volumes: &[Value],
        status: &mut Status,
    ) -> Result<(Destination, bool)> {
        let (key, size) = (&volume.key, volume.spec.capacity()?);
        let image = self.config.server_image(volume.spec.server_image())?;
        let had = status.nfs_server_address.as_ref().and_then(|address| address.parse().ok());
        let address = self.address(key, had).await?.to_string();
        (status.nfs_server_address, status.service_name) = (Some(address.clone()), Some(key.name()));

        let claim = self.data_claim(volume, volumes).await?;
        let bound_to = claim["spec"]["volumeName"].as_str();
        status.persistent_volume_claim_name = Some(key.name());
        status.note_volume(bound_to);
        let is_ready =
            self.run_server(&Server { key, image, node: None, adopt: false, settings: &Settings::default() }).await?;
        let is_bound = claim["status"]["phase"] == "Bound";
        if let Some(name) = bound_to.filter(|_| is_bound && !is_terminating(&claim)) {
            self.retain(key, name).await?;
        }
        let destination = Destination {
            handle: None,
            attributes: [("server".into(), address), ("share".into(), "/".into())].into(),
            options: share::for_server(MountOptions::default()),
            access_mode: "ReadWriteMany",
            size,
        };
        Ok((destination, is_ready && is_bound))
    }

    async fn data_claim(&self, volume: &SharedVolume, volumes: &[Value]) -> Result<Value> {
        let object = self.own::<PersistentVolumeClaim>(volume.key.name());
        let claim = object.get().await?;
        // A restore can bring a claim with a PersistentVolume of its own, beside the one that was retained.
        let is_its = |found: &&Value| {
            claim.as_ref().is_none_or(|claim| claim["spec"]["volumeName"] == found["metadata"]["name"])
        };
        let retained = match data_among(volumes).filter(is_its).collect::<Vec<_>>()[..] {
            [] => None,
            [only] => Some(only),
            _ => {
                let key = &volume.key;
                return Err(ModelError::Waiting(format!(
                    "only one PersistentVolume of data to have the label {LABEL}={key}"
                ))
                .into());
            }
        };
        if let Some(retained) = retained {
            // It remembers the UID of a claim that was deleted, and would refuse the next one of that name.
            let uid = claim.as_ref().map_or(&Value::Null, |claim| &claim["metadata"]["uid"]);
            if retained["spec"]["claimRef"].is_object() && retained["spec"]["claimRef"]["uid"] != *uid {
                let patch = json!({"spec": {"claimRef": {"uid": uid, "resourceVersion": null}}});
                self.global::<PersistentVolume>(text(&retained["metadata"]["name"])).patch(retained, patch).await?;
            }
        }
        match claim {
            Some(claim) if claim["status"]["phase"] == "Lost" => Err(ModelError::wrong_use(
                &volume.name,
                format!("{object} has lost its PersistentVolume; delete it to start empty"),
            )
            .into()),
            Some(claim) => Ok(claim),
            None => {
                let mut spec = json!({
                    "accessModes": ["ReadWriteOnce"],
                    "resources": {"requests": {"storage": volume.spec.capacity()?.0.to_string()}},
                    "storageClassName": volume.spec.storage_class_name,
                });
                if let Some(retained) = retained {
                    spec["volumeName"] = retained["metadata"]["name"].clone();
                    spec["storageClassName"] = text(&retained["spec"]["storageClassName"]).into();
                    spec["resources"]["requests"] = retained["spec"]["capacity"].clone();
                }
                let metadata = json!({"labels": labels(&volume.key, DATA), "annotations": {OWNER: volume.full_name()}});
                object.create(json!({"metadata": metadata, "spec": spec})).await
            }
        }
    }

    async fn retain(&self, key: &Key, name: &str) -> Result<()> {
        let object = self.global::<PersistentVolume>(name);
        let volume = object.get().await?.ok_or_else(|| ApiError::Conflict(object.to_string()))?;
        let (metadata, policy) = (&volume["metadata"], &volume["spec"]["persistentVolumeReclaimPolicy"]);
        if policy != "Retain" || metadata["labels"][LABEL] != key.to_string() {
            let own_policy = metadata["annotations"].get(OWN_POLICY).unwrap_or(policy);
            let metadata = json!({"labels": labels(key, DATA), "annotations": {OWN_POLICY: own_policy}});
            object
                .patch(&volume, json!({"metadata": metadata, "spec": {"persistentVolumeReclaimPolicy": "Retain"}}))
                .await?;
        }
        Ok(())
    }

    pub(super) async fn grow_managed(&self, key: &Key, size: Bytes) -> Result<()> {
        let object = self.own::<PersistentVolumeClaim>(key.name());
        let Some(claim) = object.get().await? else { return Ok(()) };
        if text(&claim["spec"]["resources"]["requests"]["storage"]).parse().is_ok_and(|asked: Bytes| asked < size) {
            object.patch(&claim, json!({"spec": {"resources": {"requests": {"storage": size.0.to_string()}}}})).await?;
        }
        Ok(())
    }

    /// With `release`, the PersistentVolume gets its class's policy back, and its driver then deletes it or not.
    pub(super) async fn remove_managed(&self, key: &Key, volumes: &[Value], release: bool) -> Result<()> {
        let claim = self.own::<PersistentVolumeClaim>(key.name());
        if let Some(found) = claim.get().await? {
            if !release && found["status"]["phase"] == "Bound" {
                self.retain(key, text(&found["spec"]["volumeName"])).await?;
            }
            claim.remove_as_read(&found).await?;
        }
        let Some(volume) = data_among(volumes).next().filter(|_| release) else { return Ok(()) };
        let object = self.global::<PersistentVolume>(text(&volume["metadata"]["name"]));
        if volume["metadata"]["annotations"][OWN_POLICY] != "Delete" {
            return object.patch(volume, json!({"metadata": {"labels": {LABEL: null}}})).await.map(drop);
        }
        if volume["spec"]["persistentVolumeReclaimPolicy"] != "Delete" {
            // One that was waiting for a new claim must count as released.
            let uid = volume["spec"]["claimRef"]["uid"].as_str().unwrap_or("deleted");
            object
                .patch(volume, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete", "claimRef": {"uid": uid}}}))
                .await?;
        }
        Err(ModelError::Waiting(format!("its driver to delete {object}")).into())
    }
}

fn data_among(volumes: &[Value]) -> impl Iterator<Item = &Value> {
    volumes.iter().filter(|volume| volume["metadata"]["labels"][COMPONENT_LABEL] == DATA)
}
