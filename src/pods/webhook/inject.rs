//! The changes that give a pod its shared volumes, as a pure function.

use serde_json::{Value, json};

use crate::{
    controller::shares::{
        declared::{
            consumers::{CONSUMER_LABEL, claim_name, key_of_claim},
            definition::Scope,
            volume::SharedVolume,
        },
        object::text,
    },
    model::{error::ModelError, names::is_plain_name},
    pods::error::Result,
};

const MAX_VOLUMES: usize = 16;
const CONTAINERS: [&str; 2] = ["/spec/initContainers", "/spec/containers"];

/// The volumes that the pod's annotations name, each once.
pub fn wanted(pod: &Value) -> Result<Vec<(Scope, &str)>> {
    let mut wanted = Vec::new();
    for scope in Scope::ALL {
        let annotation = scope.annotation();
        for name in text(&pod["metadata"]["annotations"][&annotation]).split(',').map(str::trim) {
            if name.is_empty() || wanted.contains(&(scope, name)) {
                continue;
            }
            if !is_plain_name(name, 253) {
                return Err(ModelError::invalid(
                    annotation,
                    "write the names of shared volumes, with commas between them",
                )
                .into());
            }
            if wanted.len() == MAX_VOLUMES {
                return Err(ModelError::invalid(
                    annotation,
                    format!("a pod can have at most {MAX_VOLUMES} shared volumes"),
                )
                .into());
            }
            wanted.push((scope, name));
        }
    }
    Ok(wanted)
}

/// A JSON patch. It is empty for a pod that has been through this already.
pub fn patch(pod: &Value, volumes: &[SharedVolume]) -> Result<Vec<Value>> {
    let mut edit = Patch { pod: pod.clone(), operations: Vec::new() };
    for volume in volumes {
        let (name, path) = (claim_name(&volume.uid), volume.spec.mount_path.trim_end_matches('/'));
        let read_only = volume.spec.is_read_only();
        // A pod from a backup has the claim of the UID that the volume had then.
        if let Some(earlier) = edit
            .volume_at(path)
            .filter(|found| key_of_claim(found).is_some_and(|key| volumes.iter().all(|volume| volume.uid != key)))
        {
            edit.rename_volume(&earlier, &name);
        }
        if !edit.list("/spec/volumes").iter().any(|found| found["name"] == name) {
            edit.append(
                "/spec/volumes",
                json!({"name": name, "persistentVolumeClaim": {"claimName": name, "readOnly": read_only}}),
            );
        }
        for kind in CONTAINERS {
            for (index, container) in edit.list(kind).iter().enumerate() {
                let mounts = format!("{kind}/{index}/volumeMounts");
                match edit.list(&mounts).iter().find(|found| text(&found["mountPath"]).trim_end_matches('/') == path) {
                    None => edit.append(&mounts, json!({"name": name, "mountPath": path, "readOnly": read_only})),
                    Some(found) if found["name"] == name => {}
                    Some(_) => {
                        let problem = format!("container {} has another volume at {path}", container["name"]);
                        return Err(ModelError::invalid(format!("shared volume {}", volume.name), problem).into());
                    }
                }
            }
        }
    }
    let mut labels = pod["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    if !volumes.is_empty() && labels.insert(CONSUMER_LABEL.into(), "true".into()).is_none() {
        edit.operations.push(json!({"op": "add", "path": "/metadata/labels", "value": labels}));
    }
    Ok(edit.operations)
}

struct Patch {
    /// With the operations so far applied.
    pod: Value,
    operations: Vec<Value>,
}

impl Patch {
    fn list(&self, path: &str) -> Vec<Value> {
        self.pod.pointer(path).and_then(Value::as_array).cloned().unwrap_or_default()
    }

    /// The paths of the containers' lists of mounts.
    fn mount_lists(&self) -> Vec<String> {
        let of = |kind| (0..self.list(kind).len()).map(move |index| format!("{kind}/{index}/volumeMounts"));
        CONTAINERS.into_iter().flat_map(of).collect()
    }

    fn volume_at(&self, path: &str) -> Option<String> {
        let mut mounts = self.mount_lists().into_iter().flat_map(|list| self.list(&list));
        mounts
            .find(|mount| text(&mount["mountPath"]).trim_end_matches('/') == path)
            .map(|mount| text(&mount["name"]).into())
    }

    /// For a volume that is named after its claim.
    fn rename_volume(&mut self, from: &str, to: &str) {
        for list in self.mount_lists().into_iter().chain(["/spec/volumes".into()]) {
            for index in 0..self.list(&list).len() {
                for field in ["name", "persistentVolumeClaim/claimName"] {
                    let path = format!("{list}/{index}/{field}");
                    if let Some(value) = self.pod.pointer_mut(&path).filter(|value| **value == from) {
                        *value = to.into();
                        self.operations.push(json!({"op": "replace", "path": path, "value": to}));
                    }
                }
            }
        }
    }

    fn append(&mut self, path: &str, item: Value) {
        let (parent, field) = path.rsplit_once('/').unwrap_or_default();
        let Some(parent) = self.pod.pointer_mut(parent).and_then(Value::as_object_mut) else { return };
        if let Some(Value::Array(items)) = parent.get_mut(field) {
            self.operations.push(json!({"op": "add", "path": format!("{path}/-"), "value": item}));
            items.push(item);
        } else {
            self.operations.push(json!({"op": "add", "path": path, "value": [item]}));
            parent.insert(field.into(), json!([item]));
        }
    }
}
