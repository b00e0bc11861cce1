//! The changes that give a pod its shared volumes, as pure functions.

use json_patch::Patch;
use k8s_openapi::api::core::v1::{Container, PersistentVolumeClaimVolumeSource, Pod, PodSpec, Volume, VolumeMount};
use kube::ResourceExt;
use serde_json::json;

use crate::{
    kube::{crds::shared_volumes::Scope, object::annotation, shared_volume::SharedVolume},
    model::{
        error::{ModelError, Result},
        names::is_plain_name,
        share::CONSUMER_LABEL,
        share_key::ShareKey,
    },
};

const MAX_VOLUMES: usize = 16;

/// Returns the volumes that the pod's annotations name, each once.
pub fn wanted(pod: &Pod) -> Result<Vec<(Scope, &str)>> {
    let mut wanted = Vec::new();
    for scope in Scope::ALL {
        let key = scope.annotation();
        for name in annotation(&pod.metadata, &key).unwrap_or_default().split(',').map(str::trim) {
            if name.is_empty() || wanted.contains(&(scope, name)) {
                continue;
            }
            if !is_plain_name(name, 253) {
                return Err(ModelError::invalid(key, "write the names of shared volumes, with commas between them"));
            }
            if wanted.len() == MAX_VOLUMES {
                return Err(ModelError::invalid(key, format!("a pod can have at most {MAX_VOLUMES} shared volumes")));
            }
            wanted.push((scope, name));
        }
    }
    Ok(wanted)
}

/// Returns the patch that mounts `volumes` in every container. The patch is empty for a pod that has them already.
///
/// As a difference, the patch leaves alone the fields that this build's `Pod` does not know.
pub fn patch(pod: &Pod, volumes: &[SharedVolume]) -> Result<Patch> {
    let mut changed = pod.clone();
    for volume in volumes {
        let spec = changed.spec.get_or_insert_default();
        // A pod from a backup has the claim of the UID that the volume had then.
        let is_outdated = |name: &String| {
            ShareKey::of_consumer_claim(name).is_some_and(|uid| volumes.iter().all(|volume| volume.uid != uid))
        };
        let mounted = containers(spec).find_map(|container| mounted_at(container, mount_path(volume)).cloned());
        if let Some(outdated) = mounted.filter(is_outdated) {
            rename_volume(spec, &outdated, &volume.uid.consumer_claim());
        }
        add_volume(spec, volume)?;
        changed.labels_mut().entry(CONSUMER_LABEL.into()).or_insert_with(|| "true".into());
    }
    Ok(json_patch::diff(&json!(pod), &json!(changed)))
}

fn add_volume(spec: &mut PodSpec, volume: &SharedVolume) -> Result<()> {
    let (name, path) = (volume.uid.consumer_claim(), mount_path(volume));
    let read_only = Some(volume.spec.is_read_only());
    let volumes = spec.volumes.get_or_insert_default();
    if volumes.iter().all(|found| found.name != name) {
        let claim = PersistentVolumeClaimVolumeSource { claim_name: name.clone(), read_only };
        volumes.push(Volume { name: name.clone(), persistent_volume_claim: Some(claim), ..Volume::default() });
    }
    let mount = VolumeMount { name, mount_path: path.into(), read_only, ..VolumeMount::default() };
    for container in containers(spec) {
        match mounted_at(container, path) {
            None => container.volume_mounts.get_or_insert_default().push(mount.clone()),
            Some(found) if *found == mount.name => {}
            Some(_) => {
                let problem = format!("container {:?} has another volume at {path}", container.name);
                return Err(ModelError::invalid(format!("shared volume {}", volume.name), problem));
            }
        }
    }
    Ok(())
}

/// Renames a volume that is named after its claim, along with that claim and the volume's mounts.
fn rename_volume(spec: &mut PodSpec, from: &str, to: &str) {
    let rename = |name: &mut String| {
        if name == from {
            *name = to.into();
        }
    };
    for mount in containers(spec).flat_map(|container| container.volume_mounts.iter_mut().flatten()) {
        rename(&mut mount.name);
    }
    for volume in spec.volumes.iter_mut().flatten() {
        rename(&mut volume.name);
        if let Some(claim) = &mut volume.persistent_volume_claim {
            rename(&mut claim.claim_name);
        }
    }
}

fn containers(spec: &mut PodSpec) -> impl Iterator<Item = &mut Container> {
    spec.init_containers.iter_mut().flatten().chain(&mut spec.containers)
}

/// Returns the name of the volume that `container` mounts at `path`.
fn mounted_at<'a>(container: &'a Container, path: &str) -> Option<&'a String> {
    let mut mounts = container.volume_mounts.iter().flatten();
    mounts.find(|mount| mount.mount_path.trim_end_matches('/') == path).map(|mount| &mount.name)
}

fn mount_path(volume: &SharedVolume) -> &str {
    volume.spec.mount_path.trim_end_matches('/')
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};
    use uuid::Uuid;

    use super::*;

    /// Applies the patch for a volume at `/a` with the given UID.
    fn injected(mut pod: Value, uid: u128) -> Value {
        let metadata = json!({"name": "a", "uid": Uuid::from_u128(uid).to_string()});
        let volume = json!({"metadata": metadata, "spec": {"mountPath": "/a/", "storage": {"capacity": "1Gi"}}});
        let volume = SharedVolume::parse(&from_value(volume).unwrap()).unwrap();
        let patch = patch(&from_value(pod.clone()).unwrap(), &[volume]).unwrap();
        json_patch::patch(&mut pod, &patch).unwrap();
        pod
    }

    #[test]
    fn a_pod_gets_its_volume_once_and_keeps_unknown_fields() {
        let pod = json!({"metadata": {}, "spec": {"containers": [{"name": "main", "fromTheFuture": 1}]}});
        let once = injected(pod.clone(), 1);
        let claim = ShareKey::Declared(Uuid::from_u128(1)).consumer_claim();
        let mounts = json!([{"name": claim, "mountPath": "/a", "readOnly": true}]);
        assert_eq!(once["spec"]["containers"], json!([{"name": "main", "fromTheFuture": 1, "volumeMounts": mounts}]));
        assert_eq!(once["metadata"]["labels"][CONSUMER_LABEL], "true");
        assert_eq!(injected(once.clone(), 1), once);
        assert_eq!(injected(once, 2), injected(pod, 2));
    }
}
