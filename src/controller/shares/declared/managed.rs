//! The storage of a shared volume whose server Cistern runs: a claim of any class, in Cistern's namespace.
//!
//! The claim's PersistentVolume is retained for as long as the shared volume lives, so deleting that namespace loses
//! nothing. Throughout, `volumes` are the share's PersistentVolumes.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::json;

use crate::{
    controller::{
        error::Result,
        shares::{
            binding::{Destination, claim_ref, claim_spec, storage, volume_name},
            cluster::{Cluster, Component, remove_as_read},
            config::ShareConfig,
            server::{self, Server},
        },
    },
    kube::{
        crds::shared_volume_status::Status,
        object::{annotation, is_terminating, label},
        shared_volume::SharedVolume,
    },
    model::{
        error::ModelError,
        mount_options::MountOptions,
        settings::Settings,
        share::{self, LABEL, OWNER},
        share_key::ShareKey,
        size::Bytes,
    },
    work::queue::Requeue,
};

/// The annotation on the PersistentVolume that holds the reclaim policy which its class gave it.
const ORIGINAL_POLICY: &str = "cistern.dev/policy-before-share";

pub struct ManagedStorage {
    pub cluster: Cluster,
    pub config: Arc<ShareConfig>,
}

impl ManagedStorage {
    /// Makes the Service, the data claim and the server. Returns how pods reach the data, and whether it is both
    /// served and retained. Returns `None` if the claim's PersistentVolume has just gone: the caller must look again.
    pub async fn provide(
        &self,
        volume: &SharedVolume,
        volumes: &[PersistentVolume],
        status: &mut Status,
    ) -> Result<Option<(Destination, bool)>> {
        let (key, size) = (&volume.key, volume.spec.capacity()?);
        let image = self.config.server_image(volume.spec.server_image())?;
        let had = status.nfs_server_address.as_ref().and_then(|address| address.parse().ok());
        let address = server::ensure_service(&self.cluster, key, had).await?.to_string();
        status.nfs_server_address = Some(address.clone());
        status.service_name = Some(key.name());

        let claim = self.ensure_claim(volume, volumes, size).await?;
        let bound_to = volume_name(&claim);
        status.persistent_volume_claim_name = Some(key.name());
        status.note_volume(bound_to);
        let server = Server { key, image, node: None, adopt: false, settings: &Settings::default() };
        let is_ready = server.ensure(&self.cluster, &self.config).await?;
        let is_bound = phase(&claim) == Some("Bound");
        if let Some(name) = bound_to.filter(|_| is_bound && !is_terminating(&claim.metadata))
            && !self.retain(key, name).await?
        {
            return Ok(None);
        }
        let destination = Destination {
            handle: None,
            attributes: [("server".into(), address), ("share".into(), "/".into())].into(),
            options: share::for_server(MountOptions::default()),
            access_mode: "ReadWriteMany",
            size,
            secrets: [None, None],
        };
        Ok(Some((destination, is_ready && is_bound)))
    }

    /// Raises the data claim's request to `size`.
    pub async fn grow(&self, key: &ShareKey, size: Bytes) -> Result<()> {
        let object = self.cluster.own::<PersistentVolumeClaim>(key.name());
        if let Some(claim) = object.get().await?
            && requested(&claim).is_some_and(|requested| requested < size)
        {
            object.patch(&claim.metadata, json!({"spec": {"resources": {"requests": storage(size)}}})).await?;
        }
        Ok(())
    }

    /// Deletes the data claim. With `release`, the PersistentVolume gets its class's policy back, by which its driver
    /// deletes or keeps it. Otherwise the claim goes only once the PersistentVolume is retained.
    pub async fn remove(&self, key: &ShareKey, volumes: &[PersistentVolume], release: bool) -> Result<Requeue> {
        let claim = self.cluster.own::<PersistentVolumeClaim>(key.name());
        if let Some(found) = claim.get().await? {
            let must_retain = !release && phase(&found) == Some("Bound");
            if must_retain && !self.retain(key, volume_name(&found).unwrap_or_default()).await? {
                return Ok(Requeue::WithBackoff);
            }
            remove_as_read(&claim, &found.metadata).await?;
        }
        if release && let Some(volume) = Component::Data.among(volumes).next() {
            self.release(volume).await?;
        }
        Ok(Requeue::No)
    }

    /// Returns the data claim. A claim that is missing is made, and bound to the retained PersistentVolume if any.
    async fn ensure_claim(
        &self,
        volume: &SharedVolume,
        volumes: &[PersistentVolume],
        size: Bytes,
    ) -> Result<PersistentVolumeClaim> {
        let object = self.cluster.own::<PersistentVolumeClaim>(volume.key.name());
        let claim = object.get().await?;
        let retained = retained_volume(&volume.key, claim.as_ref(), volumes)?;
        // A PersistentVolume remembers the UID of a deleted claim, and would refuse the next claim of that name.
        let uid = claim.as_ref().and_then(ResourceExt::uid);
        if let Some(retained) = retained.filter(|retained| claim_ref(retained).is_some_and(|bound| bound.uid != uid)) {
            let patch = json!({"spec": {"claimRef": {"uid": uid, "resourceVersion": null}}});
            self.cluster.global::<PersistentVolume>(retained.name_any()).patch(&retained.metadata, patch).await?;
        }
        match claim {
            Some(claim) if phase(&claim) == Some("Lost") => {
                let problem = format!("{object} has lost its PersistentVolume; delete it to start empty");
                Err(ModelError::wrong_use(&volume.name, problem).into())
            }
            Some(claim) => Ok(claim),
            None => Ok(object.create(claim_manifest(volume, retained, size)).await?),
        }
    }

    /// Labels the named PersistentVolume and sets its policy to Retain. Returns false if it does not exist.
    async fn retain(&self, key: &ShareKey, name: &str) -> Result<bool> {
        let object = self.cluster.global::<PersistentVolume>(name);
        let Some(volume) = object.get().await? else { return Ok(false) };
        let policy = reclaim_policy(&volume);
        if policy != Some("Retain") || label(&volume.metadata, LABEL) != Some(&key.to_string()) {
            let original = annotation(&volume.metadata, ORIGINAL_POLICY).or(policy);
            let metadata = json!({"labels": Component::Data.labels(key), "annotations": {ORIGINAL_POLICY: original}});
            let patch = json!({"metadata": metadata, "spec": {"persistentVolumeReclaimPolicy": "Retain"}});
            object.patch(&volume.metadata, patch).await?;
        }
        Ok(true)
    }

    /// Undoes `retain`. Fails with `ModelError::Waiting` while a volume that its driver should delete remains.
    async fn release(&self, volume: &PersistentVolume) -> Result<()> {
        let object = self.cluster.global::<PersistentVolume>(volume.name_any());
        if annotation(&volume.metadata, ORIGINAL_POLICY) != Some("Delete") {
            object.patch(&volume.metadata, json!({"metadata": {"labels": {LABEL: null}}})).await?;
            return Ok(());
        }
        if reclaim_policy(volume) != Some("Delete") {
            // A volume that was waiting for a new claim has no UID there, and needs one to count as released.
            let uid = claim_ref(volume).and_then(|bound| bound.uid.as_deref()).unwrap_or("deleted");
            let patch = json!({"spec": {"persistentVolumeReclaimPolicy": "Delete", "claimRef": {"uid": uid}}});
            object.patch(&volume.metadata, patch).await?;
        }
        Err(ModelError::Waiting(format!("its driver to delete {object}")).into())
    }
}

/// Returns the labelled PersistentVolume that holds the data, and fails if several could.
fn retained_volume<'a>(
    key: &ShareKey,
    claim: Option<&PersistentVolumeClaim>,
    volumes: &'a [PersistentVolume],
) -> Result<Option<&'a PersistentVolume>, ModelError> {
    // A restore can bring a claim with a PersistentVolume of its own, beside the one that was retained.
    let mut candidates = Component::Data
        .among(volumes)
        .filter(|found| claim.is_none_or(|claim| volume_name(claim) == found.metadata.name.as_deref()));
    match (candidates.next(), candidates.next()) {
        (only, None) => Ok(only),
        _ => Err(ModelError::Waiting(format!("only one PersistentVolume of data to have the label {LABEL}={key}"))),
    }
}

fn claim_manifest(volume: &SharedVolume, retained: Option<&PersistentVolume>, size: Bytes) -> PersistentVolumeClaim {
    let spec = if let Some(retained) = retained {
        let spec = retained.spec.clone().unwrap_or_default();
        PersistentVolumeClaimSpec {
            volume_name: retained.metadata.name.clone(),
            storage_class_name: Some(spec.storage_class_name.unwrap_or_default()),
            ..claim_spec("ReadWriteOnce", spec.capacity)
        }
    } else {
        let storage_class_name = volume.spec.storage_class_name.clone();
        PersistentVolumeClaimSpec { storage_class_name, ..claim_spec("ReadWriteOnce", Some(storage(size))) }
    };
    let annotations = Some([(OWNER.into(), volume.full_name())].into());
    let metadata = ObjectMeta { annotations, ..Component::Data.metadata(&volume.key) };
    PersistentVolumeClaim { metadata, spec: Some(spec), status: None }
}

fn phase(claim: &PersistentVolumeClaim) -> Option<&str> {
    claim.status.as_ref()?.phase.as_deref()
}

fn requested(claim: &PersistentVolumeClaim) -> Option<Bytes> {
    claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?.0.parse().ok()
}

fn reclaim_policy(volume: &PersistentVolume) -> Option<&str> {
    volume.spec.as_ref()?.persistent_volume_reclaim_policy.as_deref()
}
