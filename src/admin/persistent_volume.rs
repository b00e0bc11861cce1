//! Creates, withdraws and replaces the PersistentVolume of a volume that exists already. Nothing here lets a
//! provisioner delete storage.

use k8s_openapi::{
    api::core::v1::{
        CSIPersistentVolumeSource, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, ObjectReference,
        PersistentVolume, PersistentVolumeSpec, VolumeNodeAffinity,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use serde_json::json;

use super::{error::Result, wait::until};
use crate::{
    kube::{
        api::{call, delete_exactly, patch_exactly, unless_gone, write},
        class_secrets::references,
        classes::class_named,
        tenure::is_retained,
    },
    model::{
        DRIVER_NAME,
        capability::Content,
        node::{NODE_KEY, short_name},
        record::{Record, placement::Storage},
    },
};

pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// Saves the reclaim policy that `withdraw` replaces, so that a move which is cut short and repeated still ends with
/// the policy that it began with.
const POLICY_BEFORE_MOVE: &str = "cistern.dev/policy-before-move";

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
    save(client, ObjectMeta { name: Some(name.into()), annotations, ..ObjectMeta::default() }, spec).await
}

/// Returns the short name of the node that the PersistentVolume is pinned to, if that is not the record's node, or
/// if the volume has got replicas.
pub fn other_node<'a>(volume: &'a PersistentVolume, record: &Record) -> Option<&'a String> {
    let terms = &volume.spec.as_ref()?.node_affinity.as_ref()?.required.as_ref()?.node_selector_terms;
    let mut expressions = terms.iter().flat_map(|term| term.match_expressions.iter().flatten());
    let nodes = expressions.find(|found| found.key == NODE_KEY)?.values.as_ref()?;
    nodes.first().filter(|_| record.replication().is_some() || !nodes.contains(&short_name(&record.placement.node)))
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

/// Deletes the PersistentVolume and keeps its storage, by setting the policy to Retain first. The claim waits as Lost.
pub async fn withdraw(client: &Client, volume: &PersistentVolume) -> Result<()> {
    let (api, name) = (Api::<PersistentVolume>::all(client.clone()), volume.name_any());
    until(&format!("PersistentVolume {name} to go"), async || {
        let found = call("read PersistentVolume", &name, unless_gone(api.get(&name))).await?;
        let Some(found) = found.filter(|found| found.uid() == volume.uid()) else { return Ok(true) };
        if !is_retained(&found) {
            let metadata = json!({"annotations": {POLICY_BEFORE_MOVE: "Delete"}});
            let retain = json!({"metadata": metadata, "spec": {"persistentVolumeReclaimPolicy": "Retain"}});
            patch_exactly("PersistentVolume", &api, &found, retain).await?;
        } else if found.metadata.deletion_timestamp.is_none() {
            delete_exactly("PersistentVolume", &api, &found, None).await?;
        } else {
            patch_exactly("PersistentVolume", &api, &found, json!({"metadata": {"finalizers": null}})).await?;
        }
        Ok(false)
    })
    .await
}

/// Replaces the PersistentVolume with one for the record's node, since node affinity cannot be edited.
pub async fn move_to_node_of(client: &Client, volume: &PersistentVolume, record: &Record) -> Result<()> {
    withdraw(client, volume).await?;
    save_again(client, volume, record).await
}

/// Creates a withdrawn PersistentVolume again, for the storage of `record`.
pub async fn save_again(client: &Client, volume: &PersistentVolume, record: &Record) -> Result<()> {
    let (ObjectMeta { name, labels, mut annotations, .. }, mut spec) =
        (volume.metadata.clone(), volume.spec.clone().unwrap_or_default());
    spec.node_affinity = affinity(record);
    if let Some(csi) = &mut spec.csi {
        csi.volume_handle = record.id().to_string();
    }
    if let Some(policy) = annotations.as_mut().and_then(|annotations| annotations.remove(POLICY_BEFORE_MOVE)) {
        spec.persistent_volume_reclaim_policy = Some(policy);
    }
    save(client, ObjectMeta { name, labels, annotations, ..ObjectMeta::default() }, spec).await
}

pub async fn save(client: &Client, metadata: ObjectMeta, spec: PersistentVolumeSpec) -> Result<()> {
    let volume = PersistentVolume { metadata, spec: Some(spec), status: None };
    let what = format!("PersistentVolume {}", volume.name_any());
    write("create", what, Api::all(client.clone()).create(&PostParams::default(), &volume)).await?;
    Ok(())
}

pub fn affinity(record: &Record) -> Option<VolumeNodeAffinity> {
    let values = Some(vec![short_name(&record.placement.node)]);
    let on_node = NodeSelectorRequirement { key: NODE_KEY.into(), operator: "In".into(), values };
    let node_selector_terms = vec![NodeSelectorTerm { match_expressions: Some(vec![on_node]), match_fields: None }];
    record.has_node_affinity().then_some(VolumeNodeAffinity { required: Some(NodeSelector { node_selector_terms }) })
}
