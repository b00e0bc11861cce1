//! The storage of a shared volume whose server Cistern runs: a claim of any class, in Cistern's namespace.
//!
//! Its PersistentVolume is retained for as long as the shared volume lives, so deleting that namespace loses nothing.

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};

use super::{SharedVolume, status::Status};
use crate::{
    model::{
        error::{Error, Result},
        mount_options::MountOptions,
        settings::Settings,
        share::{self, LABEL},
        size::Bytes,
    },
    share::{
        Shares,
        key::Key,
        object::{is_terminating, text},
        portal::{Destination, unbind_from_earlier_claim},
        server::Server,
        workload::{COMPONENT_LABEL, labels},
    },
};

const DATA: &str = "share-data";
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

        let claim = self.data_claim(volume, data_among(volumes)).await?;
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

    async fn data_claim(&self, volume: &SharedVolume, retained: Option<&Value>) -> Result<Value> {
        let object = self.own::<PersistentVolumeClaim>(volume.key.name());
        let claim = object.get().await?;
        if let Some(retained) = retained {
            unbind_from_earlier_claim(
                &self.global::<PersistentVolume>(text(&retained["metadata"]["name"])),
                retained,
                claim.as_ref(),
            )
            .await?;
        }
        match claim {
            Some(claim) if claim["status"]["phase"] == "Lost" => Err(Error::wrong_use(
                &volume.name,
                format!("{object} has lost its PersistentVolume; delete it to start empty"),
            )),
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
                object.create(json!({"metadata": {"labels": labels(&volume.key, DATA)}, "spec": spec})).await
            }
        }
    }

    async fn retain(&self, key: &Key, name: &str) -> Result<()> {
        let object = self.global::<PersistentVolume>(name);
        let volume = object.get().await?.ok_or_else(|| Error::Conflict(object.to_string()))?;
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
        self.own::<PersistentVolumeClaim>(key.name()).remove().await?;
        let Some(volume) = data_among(volumes).filter(|_| release) else { return Ok(()) };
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
        Err(Error::Waiting(format!("its driver to delete {object}")))
    }
}

fn data_among(volumes: &[Value]) -> Option<&Value> {
    volumes.iter().find(|volume| volume["metadata"]["labels"][COMPONENT_LABEL] == DATA)
}
