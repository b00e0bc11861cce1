//! A live view of the Kubernetes objects that can own storage. Read the view after the records that it is to judge.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Api, Client, ResourceExt, api::DynamicObject};

use super::{
    api::{handle_of, list_each},
    claims::Claim,
    error::Result,
    snapshots::{handle_in, snapshot_content_resource},
};
use crate::model::{
    backup::id::record_id_in,
    claim::ClaimRef,
    handle::Handle,
    record::{Record, identity::Identity, placement::Storage},
};

#[derive(Default)]
pub struct Owners {
    /// By namespace and name.
    pub claims: HashMap<(String, String), Claim>,
    /// The names of this driver's PersistentVolumes, by their handles.
    pub names: HashMap<String, String>,
    /// The paths that PersistentVolumes of any driver mount from NFS servers, whose names can have aliases.
    pub directories: Vec<PathBuf>,
    /// The ids and the CSI names in VolumeSnapshotContents, if those can be read.
    pub snapshots: Option<HashSet<String>>,
}

impl Owners {
    pub async fn read(client: &Client) -> Result<Self> {
        Self::read_with(client, |_, _| ()).await
    }

    /// `read`, which also passes each of Cistern's PersistentVolumes to `keep`, with its handle.
    pub async fn read_with(client: &Client, keep: impl FnMut(String, PersistentVolume)) -> Result<Self> {
        let mut owners = Self::default();
        // Claims come first, as for the leak guard: a PersistentVolume is made before its claim is bound, and goes
        // after.
        owners.read_claims(client, |_| true).await?;
        owners.read_volumes(client, keep).await?;
        Ok(Self { snapshots: snapshots(client).await, ..owners })
    }

    /// Like `read`, but keeps only the claims that can matter to `records` and to `orphans`, which in a large cluster are
    /// few. The claims are read last, so a record can seem to lack an owner while it is being bound or deleted.
    pub async fn read_sparingly(client: &Client, records: &[Arc<Record>], orphans: &[&Identity]) -> Result<Self> {
        let mut owners = Self::default();
        owners.read_volumes(client, |_, _| ()).await?;
        let lacks_volume = |record: &&Arc<Record>| !owners.names.contains_key(&record.id().to_string());
        let doubtful =
            records.iter().filter(lacks_volume).map(|record| &record.identity).chain(orphans.iter().copied());
        let (mut volume_names, mut claim_names) = (HashSet::new(), HashSet::new());
        for identity in doubtful {
            volume_names.insert(&identity.volume_name);
            claim_names.extend(identity.claim.as_ref().map(|claim| &claim.name));
        }
        let matters = |claim: &Claim| {
            claim_names.contains(&claim.reference.name)
                || claim.bound_to.as_ref().is_some_and(|name| volume_names.contains(name))
        };
        owners.read_claims(client, matters).await?;
        Ok(Self { snapshots: snapshots(client).await, ..owners })
    }

    async fn read_claims(&mut self, client: &Client, matters: impl Fn(&Claim) -> bool) -> Result<()> {
        list_each("claims", &Api::<PersistentVolumeClaim>::all(client.clone()), None, |claim| {
            let claim = Claim::from(claim);
            if matters(&claim) {
                self.claims.insert((claim.reference.namespace.clone(), claim.reference.name.clone()), claim);
            }
        })
        .await
    }

    async fn read_volumes(&mut self, client: &Client, mut keep: impl FnMut(String, PersistentVolume)) -> Result<()> {
        list_each("PersistentVolumes", &Api::<PersistentVolume>::all(client.clone()), None, |volume| {
            self.directories.extend(directory_of(&volume));
            if let Some(handle) = handle_of(&volume).map(String::from) {
                self.names.insert(handle.clone(), volume.name_any());
                keep(handle, volume);
            }
        })
        .await
    }

    /// Returns the claim that now has the name of `claim`, whatever its UID.
    pub fn namesake(&self, claim: &ClaimRef) -> Option<&Claim> {
        self.claims.get(&(claim.namespace.clone(), claim.name.clone()))
    }

    /// Returns the claim that is bound to the volume, or the unbound claim that the volume was made for.
    pub fn claim_of(&self, record: &Record) -> Option<&Claim> {
        let made_for = record.identity.claim.as_ref()?;
        self.namesake(made_for).filter(|claim| match &claim.bound_to {
            Some(name) => *name == record.identity.volume_name,
            None => claim.reference == *made_for,
        })
    }

    pub fn has_volume_named(&self, name: &str) -> bool {
        self.names.values().any(|known| known == name)
    }

    /// Whether any object owns the record's storage. `None` for a snapshot if VolumeSnapshotContents cannot be read.
    pub fn own(&self, record: &Record) -> Option<bool> {
        let id = record.identity.volume_id.to_string();
        if record.identity.volume_id.is_snapshot() {
            return self
                .snapshots
                .as_ref()
                .map(|known| known.contains(&id) || known.contains(&record.identity.volume_name));
        }
        let is_granted = |handle: &String| Handle::parse(handle).is_grant_of(record.id());
        if self.names.contains_key(&id) || !record.grants().is_empty() || self.names.keys().any(is_granted) {
            return Some(true);
        }
        if let Storage::Nfs(directory) = &record.placement.storage
            && self.directories.iter().any(|mounted| mounted.starts_with(directory.path()))
        {
            return Some(true);
        }
        // Of a rescheduled claim's two volumes, the one that its PersistentVolume names is the claim's.
        // A move makes a second on purpose.
        let has_rival = record.intake().is_none() && self.has_volume_named(&record.identity.volume_name);
        let is_named = self.claims.values().any(|claim| claim.bound_to.as_ref() == Some(&record.identity.volume_name));
        Some(!has_rival && (is_named || self.claim_of(record).is_some()))
    }
}

/// Returns the path that a PersistentVolume of any driver mounts from an NFS server.
pub fn directory_of(volume: &PersistentVolume) -> Option<PathBuf> {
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
    let kind = snapshot_content_resource();
    let mut known = HashSet::new();
    let note = |content: DynamicObject| {
        known.extend(handle_in(&content).and_then(record_id_in).map(String::from));
        // Until the snapshotter has the handle, only the UID in the two names ties them together.
        known.extend(content.name_any().strip_prefix("snapcontent-").map(|uid| format!("snapshot-{uid}")));
    };
    let listed = list_each("VolumeSnapshotContents", &Api::all_with(client.clone(), &kind), None, note).await;
    listed.inspect_err(|error| tracing::debug!("{error}")).ok().map(|()| known)
}
