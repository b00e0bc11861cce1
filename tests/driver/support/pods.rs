//! Pods, which without a kubelet are only objects.

use serde_json::{Value, json};

use super::{api, cluster::Claim, eventually};

const STUBBORN: &str = "stubborn";

/// A pod of a StatefulSet.
pub fn create_pod(name: &str, node: &str, claims: &[&Claim], mut spec: Value) {
    let volume = |claim: &&Claim| json!({"name": claim.name, "persistentVolumeClaim": {"claimName": claim.name}});
    spec["volumes"] = claims.iter().map(volume).collect();
    (spec["nodeName"], spec["containers"]) = (node.into(), json!([{"name": "main", "image": "none"}]));
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": "1"});
    api::create("Pod", json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec}));
}

/// A running pod with a disruption budget that allows no eviction, a grace period of a day, and a finalizer.
pub fn stubborn_pod(namespace: &str, node: &str, claim: &str, labels: &Value) {
    let (pods, volumes) =
        (format!("{namespace}/Pod"), json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]));
    let spec = json!({
        "nodeName": node, "terminationGracePeriodSeconds": 86_400,
        "volumes": volumes, "containers": [{"name": "main", "image": "none"}],
    });
    let metadata = json!({"name": STUBBORN, "labels": labels, "finalizers": ["example.org/held"]});
    api::create(&pods, json!({"metadata": metadata, "spec": spec}));
    api::patch_status(
        &pods,
        STUBBORN,
        json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
    );
    let budget = json!({"metadata": {"name": STUBBORN}, "spec": {"maxUnavailable": 0, "selector": {}}});
    api::create(&format!("{namespace}/PodDisruptionBudget"), budget);
}

pub async fn await_expulsion(namespace: &str) {
    eventually("the pod given 30 s to end", async || {
        api::get(&format!("{namespace}/Pod"), STUBBORN).unwrap()["metadata"]["deletionGracePeriodSeconds"] == 30
    })
    .await;
}

pub fn remove_stubborn_pod(namespace: &str) {
    api::erase(&format!("{namespace}/Pod"), STUBBORN);
    api::delete(&format!("{namespace}/PodDisruptionBudget"), STUBBORN);
}
