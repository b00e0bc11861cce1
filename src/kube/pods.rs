//! Finds the pods that use a claim, and evicts or deletes them.

use k8s_openapi::api::core::v1::{Node, Pod, Taint, Toleration};
use kube::{Api, Client, ResourceExt, api::EvictParams};

use super::{
    api::{delete_exactly, list_all, unless_gone, write},
    error::Result,
};
use crate::model::grant::WITHDRAWAL_GRACE_SECONDS;

/// The names of the claims that a pod mounts.
pub fn claims_of(pod: &Pod) -> impl Iterator<Item = String> {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten()).filter_map(|volume| {
        let generic = volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.name_any(), volume.name));
        volume.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone()).or(generic)
    })
}

/// Whether the claim is one of the pod's generic ephemeral volumes, and so is deleted with the pod.
pub fn is_ephemeral_of(pod: &Pod, claim: &str) -> bool {
    let mut volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.any(|volume| volume.ephemeral.is_some() && claim == format!("{}-{}", pod.name_any(), volume.name))
}

pub async fn with_claim(client: &Client, namespace: &str, claim: &str) -> Result<Vec<Pod>> {
    let mut pods = list_all("pods", &Api::<Pod>::namespaced(client.clone(), namespace), None).await?;
    pods.retain(|pod| claims_of(pod).any(|name| name == claim));
    Ok(pods)
}

/// Whether the pod is on a node and has not ended.
pub fn may_have_mounts(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|spec| spec.node_name.is_some()) && !has_ended(pod)
}

pub fn is_running(pod: &Pod) -> bool {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running")
}

pub fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

/// Says why the pod's node selector, or a taint, keeps the pod off the node. Affinity and resources are left to the
/// scheduler.
pub fn misfit(pod: &Pod, node: &Node) -> Option<String> {
    let spec = pod.spec.as_ref()?;
    if let Some((key, value)) =
        spec.node_selector.iter().flatten().find(|(key, value)| node.labels().get(*key) != Some(value))
    {
        return Some(format!("it lacks the label {key}={value}"));
    }
    let tolerates = |toleration: &Toleration, taint: &Taint| {
        let has_value = toleration.operator.as_deref() == Some("Exists")
            || toleration.value.as_deref().unwrap_or_default() == taint.value.as_deref().unwrap_or_default();
        let is_any_or =
            |own: &Option<String>, wanted: &str| own.as_deref().is_none_or(|own| own.is_empty() || own == wanted);
        has_value && is_any_or(&toleration.key, &taint.key) && is_any_or(&toleration.effect, &taint.effect)
    };
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let keeps_it_off = |taint: &&Taint| {
        taint.effect != "PreferNoSchedule"
            && !spec.tolerations.iter().flatten().any(|toleration| tolerates(toleration, taint))
    };
    taints.find(keeps_it_off).map(|taint| format!("it has the taint {}", taint.key))
}

/// Deletes a pod that has lost its right to a volume. The pod's own namespace chooses its disruption budget and its
/// grace period, so the budget is ignored and the grace period is capped.
pub async fn expel(client: &Client, pod: &Pod) -> Result<()> {
    let asked = pod
        .metadata
        .deletion_grace_period_seconds
        .or(pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds));
    let short =
        asked.and_then(|seconds| u32::try_from(seconds).ok()).filter(|seconds| *seconds <= WITHDRAWAL_GRACE_SECONDS);
    if pod.metadata.deletion_timestamp.is_some() && short.is_some() {
        return Ok(());
    }
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    delete_exactly("pod", &api, pod, Some(short.unwrap_or(WITHDRAWAL_GRACE_SECONDS))).await
}

/// Evicts the pod through the eviction API. Fails while a disruption budget forbids that.
pub async fn evict(client: &Client, pod: &Pod) -> Result<()> {
    if pod.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    let (name, params) = (pod.name_any(), EvictParams::default());
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    write("evict pod", &name, unless_gone(api.evict(&name, &params))).await.map(drop)
}
