//! Has a pod prefer the nodes that hold a current leg of its replicated volumes, where its reads are local.
//!
//! A PersistentVolume's affinity can only demand a node, and cannot change. A preference is no reason to refuse a pod,
//! so every failure here admits it as it is.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::try_join_all;
use json_patch::Patch;
use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, Pod, PreferredSchedulingTerm};
use kube::{
    Client,
    core::admission::{AdmissionRequest, AdmissionResponse},
};
use serde_json::json;

use crate::{
    kube::{claims::Claims, pods::claims_of},
    model::{handle::Handle, names::is_plain_name, replication::membership::Membership},
    pods::error::Result,
    store::{Store, kubernetes::KubernetesStore},
};

const MAX_CLAIMS: usize = 16;
/// For a node with a leg of each volume. It is half of the most that a term can weigh, so a pod's own wishes can win.
const FULL_WEIGHT: usize = 50;

pub struct Locality {
    claims: Claims,
    store: Arc<KubernetesStore>,
}

impl Locality {
    pub fn new(client: Client) -> Self {
        Self { claims: Claims::new(client.clone()), store: KubernetesStore::new(client, Vec::new(), None) }
    }

    pub async fn answer(&self, request: &AdmissionRequest<Pod>) -> AdmissionResponse {
        let response = AdmissionResponse::from(request);
        let (Some(pod), Some(namespace)) = (&request.object, &request.namespace) else { return response };
        let names = claims_of(pod).filter(|name| is_plain_name(namespace, 63) && is_plain_name(name, 253));
        match try_join_all(names.take(MAX_CLAIMS).map(|name| self.nodes_of(namespace, name))).await {
            Ok(legs) => response.clone().with_patch(patch(pod, &legs)).unwrap_or(response),
            Err(error) => {
                tracing::warn!(namespace, "a pod gets no preference for its volumes' nodes: {error}");
                response
            }
        }
    }

    /// The nodes of the claim's current legs.
    async fn nodes_of(&self, namespace: &str, name: String) -> Result<Vec<String>> {
        let Some(claim) = self.claims.named(namespace, &name).await? else { return Ok(Vec::new()) };
        let handle = self.claims.bound_handle(&claim).await?;
        let Some(id) = handle.and_then(|handle| Handle::parse(&handle).attached_volume()) else {
            return Ok(Vec::new());
        };
        let record = self.store.find(&id).await?;
        let legs = record.iter().filter_map(|record| record.members()).flat_map(Membership::current);
        Ok(legs.map(|leg| leg.node.clone()).collect())
    }
}

/// `legs` has the nodes of each claim. A term can name only one node.
fn patch(pod: &Pod, legs: &[Vec<String>]) -> Patch {
    let (mut changed, mut counts) = (pod.clone(), BTreeMap::<&String, usize>::new());
    for node in legs.iter().flatten() {
        *counts.entry(node).or_default() += 1;
    }
    let volumes = legs.iter().filter(|nodes| !nodes.is_empty()).count();
    for (node, count) in counts {
        let values = Some(vec![node.clone()]);
        let is_node = NodeSelectorRequirement { key: "metadata.name".into(), operator: "In".into(), values };
        let preference = NodeSelectorTerm { match_fields: Some(vec![is_node]), match_expressions: None };
        let affinity = changed.spec.get_or_insert_default().affinity.get_or_insert_default();
        let of_nodes = affinity.node_affinity.get_or_insert_default();
        let terms = of_nodes.preferred_during_scheduling_ignored_during_execution.get_or_insert_default();
        if terms.iter().all(|term| term.preference != preference) {
            let weight = (FULL_WEIGHT * count / volumes).try_into().unwrap_or(1);
            terms.push(PreferredSchedulingTerm { preference, weight });
        }
    }
    json_patch::diff(&json!(pod), &json!(changed))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;

    fn patched(mut pod: Value, legs: &[&str]) -> Value {
        let legs: Vec<Vec<String>> = legs.iter().map(|nodes| nodes.chars().map(String::from).collect()).collect();
        let patch = patch(&from_value(pod.clone()).unwrap(), &legs);
        json_patch::patch(&mut pod, &patch).unwrap();
        pod
    }

    #[test]
    fn a_node_weighs_by_its_share_of_the_legs_and_the_pods_own_terms_stay() {
        let term = |node: &str, weight: u8| json!({"weight": weight, "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}});
        let pod = |terms: &[Value]| {
            let affinity = json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}});
            json!({"metadata": {}, "spec": {"containers": [], "affinity": affinity, "fromTheFuture": 1}})
        };
        let once = patched(pod(&[term("a", 7)]), &["ab", "", "bc"]);
        assert_eq!(once, pod(&[term("a", 7), term("b", 50), term("c", 25)]));
        assert_eq!(patched(once.clone(), &["ab", "", "bc"]), once);

        let plain = json!({"metadata": {}, "spec": {"containers": []}});
        assert_eq!(patched(plain.clone(), &[""]), plain);
    }
}
