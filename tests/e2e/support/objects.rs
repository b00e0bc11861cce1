//! Builders for the objects that the manual has no example of.

use serde_json::{Value, json};

use super::{
    CLASSES,
    api::{self, STORAGE_CLASS},
    lab::Node,
};

pub const IMAGE: &str = "localhost/busybox:lab";
/// The smallest size that XFS accepts.
pub const SIZE: &str = "300Mi";

pub trait Edit: Sized {
    /// Applies a JSON merge patch: objects merge, null removes a field, and other values replace it.
    fn merged(self, patch: Value) -> Self;

    fn named(self, name: &str) -> Self {
        self.merged(json!({"metadata": {"name": name}}))
    }

    fn annotated(self, key: &str, value: &str) -> Self {
        self.merged(json!({"metadata": {"annotations": {key: value}}}))
    }

    fn with_spec(self, patch: Value) -> Self {
        self.merged(Value::from_iter([("spec", patch)]))
    }

    fn with_class(self, class: &str) -> Self {
        self.with_spec(json!({"storageClassName": class}))
    }

    fn with_size(self, size: &str) -> Self {
        self.with_spec(json!({"resources": {"requests": {"storage": size}}}))
    }

    fn with_access_mode(self, mode: &str) -> Self {
        self.with_spec(json!({"accessModes": [mode]}))
    }

    fn restored_from(self, snapshot: &str) -> Self {
        let source = json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": snapshot});
        self.with_spec(json!({"dataSource": source}))
    }

    /// Pins a pod to a node, and makes it quick to start and to stop.
    fn on_node(self, node: Node) -> Self {
        self.with_spec(json!({
            "nodeSelector": {"kubernetes.io/hostname": node.name()},
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
        }))
    }
}

impl Edit for Value {
    fn merged(self, patch: Value) -> Self {
        let Value::Object(patch) = patch else { return patch };
        let mut fields = if let Value::Object(fields) = self { fields } else { serde_json::Map::new() };
        for (key, change) in patch {
            let old = fields.remove(&key).unwrap_or_default();
            if !change.is_null() {
                fields.insert(key, old.merged(change));
            }
        }
        fields.into()
    }
}

pub fn claim(name: &str, class: &str) -> Value {
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim"});
    claim.named(name).with_class(class).with_size(SIZE).with_access_mode("ReadWriteOnce")
}

/// A claim of each class, named after the class.
pub fn claims_of(classes: &[&str]) -> Vec<Value> {
    classes.iter().map(|class| claim(class, class)).collect()
}

pub fn share(name: &str, class: &str) -> Value {
    claim(name, class).with_access_mode("ReadWriteMany")
}

pub fn secret(name: &str, data: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

pub fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": IMAGE, "args": ["-c", script]})
}

/// An idle, unprivileged pod with each claim at /CLAIM. A claim whose name starts with `raw` is the device /dev/CLAIM.
pub fn pod(name: &str, node: Node, claims: &[impl AsRef<str>]) -> Value {
    let (mut volumes, mut mounts, mut devices) = (vec![], vec![], vec![]);
    for claim in claims.iter().map(AsRef::as_ref) {
        volumes.push(json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}));
        if claim.starts_with("raw") {
            devices.push(json!({"name": claim, "devicePath": format!("/dev/{claim}")}));
        } else {
            mounts.push(json!({"name": claim, "mountPath": format!("/{claim}")}));
        }
    }
    let main = container("main", "sleep 100000").merged(json!({"volumeMounts": mounts, "volumeDevices": devices}));
    json!({"apiVersion": "v1", "kind": "Pod"}).named(name).on_node(node).with_spec(json!({
        "securityContext": {"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 2000, "supplementalGroups": [6]},
        "containers": [main],
        "volumes": volumes,
    }))
}

/// Keeps one replica of `pod` running, under the name NAME-0.
pub fn stateful_set(pod: &Value) -> Value {
    let name = api::name_of(pod);
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet"}).named(name).with_spec(json!({
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod["spec"]},
    }))
}

/// For each of the lab's classes, CLASS-now provisions without waiting for a pod.
pub fn immediate_classes() -> [Value; 5] {
    CLASSES.map(|class| {
        let copy = api::all(STORAGE_CLASS).get(class).merged(json!({"metadata": null}));
        copy.named(&format!("{class}-now")).merged(json!({"volumeBindingMode": "Immediate"}))
    })
}
