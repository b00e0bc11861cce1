//! The pods of a share. Each is a StatefulSet of one, since that never starts a pod before the last has ended.

use serde_json::{Value, json};

use super::{config::ShareConfig, key::Key};
use crate::model::share::LABEL;

pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
pub const SERVER: &str = "share-server";
pub const SYNC: &str = "share-sync";

pub fn labels(key: &Key, component: &str) -> Value {
    json!({LABEL: key.to_string(), COMPONENT_LABEL: component})
}

/// `pod` has the metadata and the spec that differ, with one container.
pub fn stateful_set(config: &ShareConfig, key: &Key, component: &str, mut pod: Value) -> Value {
    let labels = labels(key, component);
    pod["metadata"]["labels"] = labels.clone();
    let spec = &mut pod["spec"];
    // The accounts have no rights. They are what OpenShift gives its security context constraints to.
    spec["serviceAccountName"] = format!("cistern-{component}").into();
    spec["automountServiceAccountToken"] = false.into();
    spec["enableServiceLinks"] = false.into();
    spec["terminationGracePeriodSeconds"] = 10.into();
    spec["imagePullSecrets"] = config.pods.image_pull_secrets.clone();
    spec["nodeSelector"]["kubernetes.io/os"] = "linux".into();
    spec["securityContext"]["seccompProfile"] = json!({"type": "RuntimeDefault"});
    if spec["tolerations"].is_null() {
        spec["tolerations"] = config.pods.tolerations.clone();
    }
    let container = &mut spec["containers"][0];
    container["imagePullPolicy"] = config.pods.image_pull_policy.clone();
    container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    container["securityContext"]["allowPrivilegeEscalation"] = false.into();
    container["securityContext"]["readOnlyRootFilesystem"] = true.into();
    container["securityContext"]["capabilities"]["drop"] = json!(["ALL"]);
    json!({
        "metadata": {"labels": labels},
        // With the usual policy, a pod that never became ready would never be replaced.
        "spec": {"replicas": 1, "podManagementPolicy": "Parallel", "selector": {"matchLabels": labels}, "template": pod},
    })
}
