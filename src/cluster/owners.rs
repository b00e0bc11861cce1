//! A live view of the Kubernetes objects that can own storage. Read it after the records that it is to judge.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

use super::Claim;
use crate::{
    model::{
        error::Result,
        grant::Grant,
        record::{ClaimRef, Spec, Storage},
    },
    store::kube_api::{handle_of, list_all},
};

#[derive(Default)]
pub struct Owners {
    /// By namespace and name.
    pub claims: HashMap<(String, String), Claim>,
    /// This driver's, by volume id.
    pub volumes: HashMap<String, PersistentVolume>,
    /// The paths that PersistentVolumes of any driver mount from NFS servers, whose names can have aliases.
    pub directories: Vec<PathBuf>,
    /// The ids and the CSI names in VolumeSnapshotContents, if those can be read.
    pub snapshots: Option<HashSet<String>>,
}

impl Owners {
    /// Claims come first, as for the leak guard: a PersistentVolume is made before its claim is bound, and goes after.
    pub async fn read(client: &Client) -> Result<Self> {
        let claims = list_all("claims", &Api::<PersistentVolumeClaim>::all(client.clone()), None).await?;
        let keyed = |claim: Claim| ((claim.reference.namespace.clone(), claim.reference.name.clone()), claim);
        let claims = claims.into_iter().map(Claim::from).map(keyed).collect();
        let volumes = list_all("PersistentVolumes", &Api::<PersistentVolume>::all(client.clone()), None).await?;
        let directories = volumes.iter().filter_map(directory_of).collect();
        let volumes = volumes.into_iter().filter_map(|volume| Some((handle_of(&volume)?.into(), volume))).collect();
        Ok(Self { claims, volumes, directories, snapshots: snapshots(client).await })
    }

    /// The claim that now has this one's name, whatever its UID.
    pub fn namesake(&self, claim: &ClaimRef) -> Option<&Claim> {
        self.claims.get(&(claim.namespace.clone(), claim.name.clone()))
    }

    /// The claim that is bound to the volume, or is the one that it was made for and is not bound yet.
    pub fn claim_of(&self, spec: &Spec) -> Option<&Claim> {
        let made_for = spec.claim.as_ref()?;
        self.namesake(made_for).filter(|claim| match &claim.bound_to {
            Some(name) => *name == spec.volume_name,
            None => claim.reference == *made_for,
        })
    }

    /// `None` if that cannot be told.
    pub fn own(&self, spec: &Spec) -> Option<bool> {
        let id = spec.volume_id.to_string();
        if spec.volume_id.key().kind.is_snapshot() {
            return self.snapshots.as_ref().map(|known| known.contains(&id) || known.contains(&spec.volume_name));
        }
        let is_granted = |handle: &String| Grant::parse_handle(handle).is_some_and(|(of, _)| of == spec.volume_id);
        if self.volumes.contains_key(&id) || !spec.grants.is_empty() || self.volumes.keys().any(is_granted) {
            return Some(true);
        }
        if let Storage::Nfs(directory) = &spec.storage
            && self.directories.iter().any(|mounted| mounted.starts_with(directory.path()))
        {
            return Some(true);
        }
        // Of a rescheduled claim's two volumes, the one that its PersistentVolume names is the claim's.
        let has_rival = self.volumes.values().any(|volume| volume.name_any() == spec.volume_name);
        let is_named = self.claims.values().any(|claim| claim.bound_to.as_ref() == Some(&spec.volume_name));
        Some(!has_rival && (is_named || self.claim_of(spec).is_some()))
    }
}

pub(super) fn directory_of(volume: &PersistentVolume) -> Option<PathBuf> {
    let spec = volume.spec.as_ref()?;
    if let Some(nfs) = &spec.nfs {
        return Some(nfs.path.clone().into());
    }
    let attributes = spec.csi.as_ref()?.volume_attributes.as_ref()?;
    let value = |key: &str| {
        attributes
            .iter()
            .find(|(found, _)| found.eq_ignore_ascii_case(key))
            .map(|(_, value)| value.trim_start_matches('/'))
    };
    Some(Path::new("/").join(value("share")?).join(value("subDir").unwrap_or_default()))
}

async fn snapshots(client: &Client) -> Option<HashSet<String>> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("snapshot.storage.k8s.io", "v1", "VolumeSnapshotContent"));
    let contents =
        list_all("VolumeSnapshotContents", &Api::<DynamicObject>::all_with(client.clone(), &kind), None).await;
    let mut known = HashSet::new();
    for content in contents.inspect_err(|error| tracing::debug!("{error}")).ok()? {
        let handles = [&content.data["status"]["snapshotHandle"], &content.data["spec"]["source"]["snapshotHandle"]];
        known.extend(handles.into_iter().filter_map(|handle| handle.as_str().map(String::from)));
        // Until the snapshotter has the handle, only the UID in the two names ties them together.
        known.extend(content.name_any().strip_prefix("snapcontent-").map(|uid| format!("snapshot-{uid}")));
    }
    Some(known)
}
