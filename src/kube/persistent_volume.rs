//! Replaces a PersistentVolume, since its node affinity cannot be edited. Nothing here lets a provisioner delete storage.

use k8s_openapi::api::core::v1::{
    NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume, PersistentVolumeSpec, VolumeNodeAffinity,
};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use serde_json::json;

use super::{
    api::{call, delete_exactly, patch_exactly, unless_gone, write},
    error::Result,
    tenure::is_retained,
};
use crate::model::{
    node::{NODE_KEY, short_name},
    record::Record,
};

/// Saves the reclaim policy that a withdrawal replaces, so that a move which is cut short and repeated still ends with
/// the policy that it began with.
const POLICY_BEFORE_MOVE: &str = "cistern.dev/policy-before-move";

/// Returns the short name of the node that the PersistentVolume is pinned to, if that is not the record's node, or
/// if the volume has got replicas.
pub fn other_node<'a>(volume: &'a PersistentVolume, record: &Record) -> Option<&'a String> {
    let terms = &volume.spec.as_ref()?.node_affinity.as_ref()?.required.as_ref()?.node_selector_terms;
    let mut expressions = terms.iter().flat_map(|term| term.match_expressions.iter().flatten());
    let nodes = expressions.find(|found| found.key == NODE_KEY)?.values.as_ref()?;
    nodes.first().filter(|_| record.replication().is_some() || !nodes.contains(&short_name(&record.placement.node)))
}

/// Takes the next step to delete the PersistentVolume, and returns whether it has gone. Its policy becomes Retain first.
pub async fn advance_withdrawal(client: &Client, volume: &PersistentVolume) -> Result<bool> {
    let (api, name) = (Api::<PersistentVolume>::all(client.clone()), volume.name_any());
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
