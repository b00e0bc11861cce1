//! Decides which storage is a shared volume's, even after a restore from a backup has given the volume a new UID.
//!
//! The volume and its storage name each other in annotations. The volume's says only that there is data to wait for,
//! since a tenant can write it. The proof is the annotation on the storage, which only an administrator can write.

use std::{collections::HashMap, sync::Mutex};

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::json;

use super::finalizer;
use crate::{
    controller::{
        error::Result,
        shares::cluster::{Cluster, Component},
    },
    kube::{
        api::list_all,
        crds::shared_volume_status::Phase,
        informer::ObjectName,
        object::{Object, ObjectKind, annotation, dynamic_api, label, resource_of},
        shared_volume::SharedVolume,
    },
    model::share::OWNER,
    model::{
        error::ModelError,
        share::{DATA_CLAIM, LABEL},
        share_key::ShareKey,
    },
    work::tasks::locked,
};

/// The value of `DATA_CLAIM` that asks for empty storage.
const NEW: &str = "new";

/// The keys that have storage, each with the value of its `OWNER` annotation.
type Storage = HashMap<ShareKey, Option<String>>;

#[derive(Clone)]
pub struct Owner {
    pub name: ObjectName,
    pub uid: ShareKey,
}

pub struct Owners {
    cluster: Cluster,
    /// For each key, the volume that this process has found to own the storage.
    verified: Mutex<HashMap<ShareKey, Owner>>,
}

impl Owners {
    pub fn new(cluster: Cluster) -> Self {
        Self { cluster, verified: Mutex::default() }
    }

    pub fn owner_of(&self, key: &ShareKey) -> Option<Owner> {
        locked(&self.verified).get(key).cloned()
    }

    /// Notes that `identify` has confirmed the volume's key.
    pub fn remember(&self, volume: &SharedVolume) {
        let name = ObjectName { namespace: volume.metadata.namespace.clone(), name: volume.name.clone() };
        locked(&self.verified).insert(volume.key.clone(), Owner { name, uid: volume.uid.clone() });
    }

    pub fn forget(&self, key: &ShareKey) {
        locked(&self.verified).remove(key);
    }

    /// Returns the key of the volume's storage.
    /// Fails with `ModelError::Waiting` if the volume has had data that cannot be found, or is not proven its own.
    pub async fn identify(&self, volume: &SharedVolume) -> Result<ShareKey> {
        let noted = annotation(&volume.metadata, DATA_CLAIM).and_then(ShareKey::parse_declared);
        let is_verified = self.owner_of(&volume.key).is_some_and(|owner| owner.uid == volume.uid);
        if noted.as_ref() == Some(&volume.uid) || is_verified && volume.key != volume.uid {
            return Ok(volume.key.clone());
        }
        choose(volume, &self.list_storage(component_of(volume)).await?).map_err(|wanted| {
            let (namespace, name) = (&self.cluster.namespace, volume.full_name());
            let claim = wanted.map_or_else(
                || format!("one claim in namespace {namespace}"),
                |key| format!("claim {namespace}/{key}"),
            );
            let awaited = format!(
                "the data that it had before it was restored or copied: {claim} with the annotation {OWNER}={name}. \
                 To start empty instead, annotate this volume with {DATA_CLAIM}={NEW}"
            );
            ModelError::Waiting(awaited).into()
        })
    }

    /// Writes the volume's name on its storage. `volumes` are the share's PersistentVolumes.
    pub async fn mark_storage(&self, volume: &SharedVolume, volumes: &[PersistentVolume]) -> Result<()> {
        let (claim, owner) = (self.cluster.own::<PersistentVolumeClaim>(volume.key.name()), volume.full_name());
        if let Some(found) = claim.get().await? {
            mark(&claim, &found.metadata, &owner).await?;
        }
        for found in component_of(volume).among(volumes) {
            mark(&self.cluster.global::<PersistentVolume>(found.name_any()), &found.metadata, &owner).await?;
        }
        Ok(())
    }

    async fn list_storage(&self, component: Component) -> Result<Storage> {
        let mut storage = Storage::new();
        // A claim overrides its PersistentVolume, since the claim is where an administrator hands storage over.
        for (resource, namespace) in [
            (resource_of::<PersistentVolume>(), None),
            (resource_of::<PersistentVolumeClaim>(), Some(self.cluster.namespace.as_str())),
        ] {
            let api = dynamic_api(&self.cluster.client, &resource, namespace);
            for object in list_all(&resource.plural, &api, Some(component.selector())).await? {
                let Some(key) = label(&object.metadata, LABEL).and_then(ShareKey::parse_declared) else { continue };
                let owner = storage.entry(key).or_default();
                if let Some(name) = annotation(&object.metadata, OWNER) {
                    *owner = Some(name.into());
                }
            }
        }
        Ok(storage)
    }
}

async fn mark<K: ObjectKind>(object: &Object<K>, read: &ObjectMeta, owner: &str) -> Result<()> {
    if annotation(read, OWNER) != Some(owner) {
        object.patch(read, json!({"metadata": {"annotations": {OWNER: owner}}})).await?;
    }
    Ok(())
}

fn component_of(volume: &SharedVolume) -> Component {
    if volume.spec.external().is_some() { Component::Directory } else { Component::Data }
}

/// Returns the key of the volume's storage. The error is the key to wait for, if that is known.
fn choose(volume: &SharedVolume, storage: &Storage) -> Result<ShareKey, Option<ShareKey>> {
    let (noted, status) = (annotation(&volume.metadata, DATA_CLAIM), &volume.status);
    // A volume that has no annotation yet may name its storage in its status.
    let names = [noted, status.persistent_volume_claim_name.as_deref(), status.service_name.as_deref()];
    let wanted = names.into_iter().flatten().find_map(ShareKey::parse_declared);
    if storage.contains_key(&volume.uid) || noted == Some(NEW) || wanted.as_ref() == Some(&volume.uid) {
        return Ok(volume.uid.clone());
    }
    let name = Some(volume.full_name());
    let own: Vec<&ShareKey> = storage.iter().filter(|(_, owner)| **owner == name).map(|(key, _)| key).collect();
    // Only a controller adds the finalizer, and that controller goes on to make storage unless the spec is in error.
    let had_storage = noted.is_some() || finalizer::is_on(&volume.metadata) && status.phase != Phase::Error;
    match (wanted, own.as_slice()) {
        (Some(key), _) if own.contains(&&key) => Ok(key),
        (None, [only]) => Ok((*only).clone()),
        (None, []) if !had_storage => Ok(volume.uid.clone()),
        (wanted, _) => Err(wanted),
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::controller::shares::declared::finalizer::FINALIZER;

    #[test]
    fn storage_is_taken_over_only_if_it_names_the_volume() {
        let [own, old, other] = [1, 2, 3].map(|number| ShareKey::Declared(Uuid::from_u128(number)));
        let names = |key: &ShareKey| json!({"metadata": {"annotations": {DATA_CLAIM: key.name()}}});
        let (fresh, finalized) = (json!({}), json!({"metadata": {"finalizers": [FINALIZER]}}));
        let (mine, theirs) = (Some("team/site"), Some("rival/site"));
        for (mut found, storage, expected) in [
            (fresh.clone(), vec![(&old, theirs), (&other, None)], Ok(&own)),
            (fresh.clone(), vec![(&old, mine)], Ok(&old)),
            (fresh, vec![(&old, mine), (&other, mine)], Err(None)),
            (names(&old), vec![(&old, mine), (&other, mine)], Ok(&old)),
            (names(&old), vec![(&other, mine)], Err(Some(&old))),
            (names(&old), vec![(&old, theirs)], Err(Some(&old))),
            (names(&old), vec![(&old, None)], Err(Some(&old))),
            (names(&old), vec![(&old, mine), (&own, None)], Ok(&own)),
            (json!({"metadata": {"annotations": {DATA_CLAIM: NEW}}}), vec![(&old, mine)], Ok(&own)),
            (json!({"status": {"persistentVolumeClaimName": old.name()}}), vec![], Err(Some(&old))),
            (json!({"metadata": {"finalizers": [FINALIZER]}, "status": {"phase": "Error"}}), vec![], Ok(&own)),
            (finalized.clone(), vec![(&own, None)], Ok(&own)),
            (finalized, vec![(&old, None)], Err(None)),
        ] {
            found["metadata"]["uid"] = Uuid::from_u128(1).to_string().into();
            found["metadata"]["namespace"] = "team".into();
            found["metadata"]["name"] = "site".into();
            found["spec"] = json!({"mountPath": "/a", "storage": {"capacity": "1Gi"}});
            let owners = storage.into_iter().map(|(key, owner)| (key.clone(), owner.map(String::from))).collect();
            let volume = SharedVolume::parse(&serde_json::from_value(found.clone()).unwrap()).unwrap();
            let chosen = choose(&volume, &owners);
            assert_eq!(chosen.as_ref().map_err(Option::as_ref), expected, "{found} {owners:?}");
        }
    }
}
