//! Which storage is a shared volume's, even after a restore from a backup has given it a new UID.
//!
//! Each side names the other in an annotation. The volume's says only that there is data to wait for, since a tenant
//! can write it. The proof is the one on the storage, which only an administrator can write.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};

use super::{
    external::DIRECTORY,
    has_finalizer,
    managed::DATA,
    volume::{SharedVolume, key_in},
};
use crate::{
    controller::{
        error::Result,
        shares::{
            Shares,
            key::Key,
            object::{api, resource_of, text},
            workload::COMPONENT_LABEL,
        },
    },
    kube::api::list_all,
    model::{error::ModelError, share::LABEL},
};

/// On a shared volume: the name of the claim in Cistern's namespace that holds its data.
pub const DATA_CLAIM: &str = "cistern.dev/data-claim";
/// The value of `DATA_CLAIM` that asks for empty storage.
const NEW: &str = "new";
/// On that claim and its PersistentVolume: the shared volume's full name. Under `cistern.dev/` it would be read as a
/// setting of the claim.
pub const OWNER: &str = "csi.cistern.dev/shared-volume";

/// The keys that have storage, each with the full name of its shared volume if that is noted.
type Owners = HashMap<Key, Option<String>>;

impl Shares {
    /// The key of the volume's storage. `ModelError::Waiting` if it has had data that cannot be found or is not proven its own.
    pub(super) async fn identify(&self, volume: &SharedVolume, found: &Value) -> Result<Key> {
        if key_in(&found["metadata"]["annotations"][DATA_CLAIM]).as_ref() == Some(&volume.uid)
            || self.seen.is_served(volume) && volume.key != volume.uid
        {
            return Ok(volume.key.clone());
        }
        let (mut owners, labels) = (Owners::new(), format!("{COMPONENT_LABEL}={}", component_of(volume)));
        // The claim comes last, since that is where an administrator hands storage to another volume.
        for (resource, namespace) in [
            (resource_of::<PersistentVolume>(), None),
            (resource_of::<PersistentVolumeClaim>(), Some(&*self.namespace)),
        ] {
            for object in
                list_all(&resource.plural, &api(&self.client, &resource, namespace), Some(labels.clone())).await?
            {
                let metadata = json!(object.metadata);
                let Some(key) = key_in(&metadata["labels"][LABEL]) else { continue };
                let owner = owners.entry(key).or_default();
                *owner = metadata["annotations"][OWNER].as_str().map(String::from).or(owner.take());
            }
        }
        Ok(choose(volume, found, &owners).map_err(|wanted| {
            let (namespace, name) = (&self.namespace, volume.full_name());
            let claim = wanted.map_or_else(
                || format!("one claim in namespace {namespace}"),
                |key| format!("claim {namespace}/{key}"),
            );
            ModelError::Waiting(format!(
                "the data that it had before it was restored or copied: {claim} with the annotation {OWNER}={name}. \
                 To start empty instead, annotate this volume with {DATA_CLAIM}={NEW}"
            ))
        })?)
    }

    /// Notes on the storage whose it is. `volumes` are the share's PersistentVolumes.
    pub(super) async fn mark_storage(&self, volume: &SharedVolume, volumes: &[Value]) -> Result<()> {
        let claim = self.own::<PersistentVolumeClaim>(volume.key.name());
        let mut storage: Vec<_> = claim.get().await?.map(|found| (claim, found)).into_iter().collect();
        for found in volumes.iter().filter(|found| found["metadata"]["labels"][COMPONENT_LABEL] == component_of(volume))
        {
            storage.push((self.global::<PersistentVolume>(text(&found["metadata"]["name"])), found.clone()));
        }
        for (object, found) in storage {
            if found["metadata"]["annotations"][OWNER] != volume.full_name() {
                object.patch(&found, json!({"metadata": {"annotations": {OWNER: volume.full_name()}}})).await?;
            }
        }
        Ok(())
    }
}

fn component_of(volume: &SharedVolume) -> &'static str {
    if volume.spec.external().is_some() { DIRECTORY } else { DATA }
}

/// The error is the key to wait for, if that is known.
fn choose(volume: &SharedVolume, found: &Value, owners: &Owners) -> Result<Key, Option<Key>> {
    let (noted, status) = (&found["metadata"]["annotations"][DATA_CLAIM], &found["status"]);
    // Releases before the annotation named the storage only in the status.
    let wanted = [noted, &status["persistentVolumeClaimName"], &status["serviceName"]].into_iter().find_map(key_in);
    if owners.contains_key(&volume.uid) || noted == NEW || wanted.as_ref() == Some(&volume.uid) {
        return Ok(volume.uid.clone());
    }
    let name = Some(volume.full_name());
    let own: Vec<&Key> = owners.iter().filter(|(_, owner)| **owner == name).map(|(key, _)| key).collect();
    // Only a controller adds the finalizer, and it goes on to make storage unless the spec is in error.
    let had_storage = !noted.is_null() || has_finalizer(found) && status["phase"] != "ControllerError";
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
    use crate::controller::shares::declared::FINALIZER;

    #[test]
    fn storage_is_taken_over_only_if_it_names_the_volume() {
        let [own, old, other] = [1, 2, 3].map(|number| Key::Declared(Uuid::from_u128(number)));
        let names = |key: &Key| json!({"metadata": {"annotations": {DATA_CLAIM: key.name()}}});
        let (fresh, held) = (json!({}), json!({"metadata": {"finalizers": [FINALIZER]}}));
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
            (held.clone(), vec![(&own, None)], Ok(&own)),
            (held, vec![(&old, None)], Err(None)),
        ] {
            found["metadata"]["uid"] = Uuid::from_u128(1).to_string().into();
            (found["metadata"]["namespace"], found["metadata"]["name"]) = ("team".into(), "site".into());
            found["spec"] = json!({"mountPath": "/a", "storage": {"capacity": "1Gi"}});
            let owners = storage.into_iter().map(|(key, owner)| (key.clone(), owner.map(String::from))).collect();
            let chosen = choose(&SharedVolume::parse(&found).unwrap(), &found, &owners);
            assert_eq!(chosen.as_ref().map_err(Option::as_ref), expected, "{found} {owners:?}");
        }
    }
}
