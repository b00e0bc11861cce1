//! Creates, withdraws and replaces the PersistentVolume of a volume that exists already. Nothing here lets a
//! provisioner delete storage.

use k8s_openapi::{
    api::core::v1::{CSIPersistentVolumeSource, ObjectReference, PersistentVolume, PersistentVolumeSpec},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{Client, ResourceExt, api::ObjectMeta};

use super::wait::{unless_there, until};
use crate::{
    controller::error::Result,
    kube::{
        claims::Claims,
        class_secrets::references,
        classes::class_named,
        persistent_volume::{advance_withdrawal, affinity, save, save_again},
    },
    model::{
        DRIVER_NAME,
        capability::Content,
        error::ModelError,
        record::{Record, placement::Storage},
    },
};

pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

pub async fn create(client: &Client, name: &str, record: &Record, claim: ObjectReference, policy: &str) -> Result<()> {
    let (terms, storage) = (record.identity.terms.clone(), &record.placement.storage);
    let class = match &terms.storage_class {
        Some(class) => class_named(client, class).await?,
        None => None,
    };
    let (usual_mode, own_options) = match storage {
        Storage::Local { .. } if record.is_pinned() => ("ReadWriteOnce", None),
        Storage::Local { .. } => ("ReadWriteMany", None),
        Storage::Nfs(nfs) => ("ReadWriteMany", Some(nfs.mount_options.iter().map(String::from).collect())),
    };
    let is_block = matches!(storage, Storage::Local { content: Content::Block, .. });
    let spec = PersistentVolumeSpec {
        access_modes: Some(if terms.access_modes.is_empty() { vec![usual_mode.into()] } else { terms.access_modes }),
        capacity: Some([("storage".into(), Quantity(record.size().0.to_string()))].into()),
        claim_ref: Some(claim),
        csi: Some(source(record)),
        mount_options: class.map_or(own_options, |class| class.mount_options),
        node_affinity: affinity(record),
        persistent_volume_reclaim_policy: Some(policy.into()),
        storage_class_name: terms.storage_class,
        volume_attributes_class_name: terms.attributes_class,
        volume_mode: Some(if is_block { "Block" } else { "Filesystem" }.into()),
        ..PersistentVolumeSpec::default()
    };
    // Without this annotation, the provisioner would ignore a later change of the policy to Delete.
    let annotations = Some([(PROVISIONED_BY.into(), DRIVER_NAME.into())].into());
    Ok(save(client, ObjectMeta { name: Some(name.into()), annotations, ..ObjectMeta::default() }, spec).await?)
}

pub fn source(record: &Record) -> CSIPersistentVolumeSource {
    let [node_stage_secret_ref, node_publish_secret_ref] = references(record.encryption());
    CSIPersistentVolumeSource {
        node_stage_secret_ref,
        node_publish_secret_ref,
        driver: DRIVER_NAME.into(),
        volume_handle: record.id().to_string(),
        volume_attributes: Some(record.placement.storage.context()),
        ..CSIPersistentVolumeSource::default()
    }
}

/// Deletes the PersistentVolume and keeps its storage. The claim waits as Lost.
pub async fn withdraw(client: &Client, volume: &PersistentVolume) -> Result<()> {
    let what = format!("PersistentVolume {} to go", volume.name_any());
    until(&what, || async move { Ok(advance_withdrawal(client, volume).await?) }).await
}

/// Replaces the PersistentVolume with one for the record's node, since node affinity cannot be edited.
pub async fn move_to_node_of(client: &Client, volume: &PersistentVolume, record: &Record) -> Result<()> {
    withdraw(client, volume).await?;
    Ok(save_again(client, volume, record).await?)
}

/// Saves a withdrawn PersistentVolume again, naming the volume of `record`, unless an earlier run has.
pub async fn put_back(client: &Client, volume: &PersistentVolume, record: &Record) -> Result<()> {
    unless_there(save_again(client, volume, record).await)?;
    match Claims::new(client.clone()).handle_of(&volume.name_any()).await? {
        Some(other) if other != record.id().to_string() => {
            let what = format!("PersistentVolume {}", volume.name_any());
            Err(ModelError::Exists { what, difference: format!("the volume {other}, which someone else gave it") }
                .into())
        }
        _ => Ok(()),
    }
}
