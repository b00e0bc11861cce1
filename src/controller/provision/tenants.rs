//! What claims ask for in their annotations, and whether they may have it.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{LocalVolumeSource, PersistentVolume};
use kube::{Api, Client, ResourceExt};

use crate::{
    controller::{
        error::Result,
        schedules::{check_snapshot_api, parse_schedule},
    },
    kube::{
        api::{call, list_all, unless_gone},
        claim_index::ClaimIndex,
        claims::{Claim, Claims},
        crds::{
            mirrors::{MirrorRelationship, MirrorRelationshipSpec, MirrorState},
            policies::{ExportPolicy, SnapshotPolicy, VolumeReference},
        },
        owners::directory_of,
    },
    model::{
        annotations::{Annotations, PREFIX},
        claim::ClaimName,
        error::ModelError,
        grant::Right,
        id::VolumeId,
        names::is_plain_name,
        record::placement::Storage,
        settings::Settings,
    },
};

const UID_BYTES: usize = 36;

#[derive(Clone)]
pub struct Tenants {
    pub claims: Claims,
    pub index: ClaimIndex,
}

impl Tenants {
    /// The index stays empty, and claims are read live, until something feeds it.
    pub fn new(client: Client) -> Self {
        Self { claims: Claims(client), index: ClaimIndex::default() }
    }

    pub fn client(&self) -> &Client {
        &self.claims.0
    }

    /// The claim that a volume of this name is for. A request may leave out its name, but never its UID.
    pub async fn claim_for(&self, volume_name: &str, named: Option<(&str, &str)>) -> Result<Option<Arc<Claim>>> {
        let Some((namespace, name)) = named else {
            let uid = volume_name.len().checked_sub(UID_BYTES).and_then(|start| volume_name.get(start..));
            return Ok(match uid.filter(|uid| uid.parse::<uuid::Uuid>().is_ok()) {
                Some(uid) => self.index.with_uid(uid).await,
                None => None,
            });
        };
        let is_it = |claim: &Arc<Claim>| volume_name.ends_with(&claim.reference.uid);
        match self.index.named(namespace, name).filter(is_it) {
            None => Ok(self.claims.named(namespace, name).await?.map(Arc::new).filter(is_it)),
            seen => Ok(seen),
        }
    }

    /// The volume that a claim of the same namespace has as its own.
    pub async fn volume_to_clone(&self, namespace: &str, name: &str) -> Result<VolumeId> {
        let refuse = |problem: &str| {
            ModelError::invalid(
                format!("annotation {PREFIX}cloneFromPVC"),
                format!("claim {namespace}/{name} {problem}"),
            )
        };
        let (_, handle) = self.bound(namespace, name).await?;
        Ok(VolumeId::parse(&handle).ok_or_else(|| refuse("has no volume of Cistern's that is its own"))?)
    }

    /// The relationship that a new claim names, which must name that claim in return.
    pub async fn relationship_of(&self, claim: &Claim, name: &str) -> Result<(ClaimName, MirrorRelationshipSpec)> {
        let name = ClaimName { namespace: claim.reference.namespace.clone(), name: name.into() };
        let api = Api::<MirrorRelationship>::namespaced(self.client().clone(), &name.namespace);
        let found = call("read MirrorRelationship", &name, unless_gone(api.get(&name.name))).await?;
        let spec = found.ok_or_else(|| ModelError::Waiting(format!("MirrorRelationship {name} to exist")))?.spec;
        let problem = if spec.local() != claim.reference.name {
            format!("MirrorRelationship {name} is for claim {}", spec.local())
        } else if spec.state == MirrorState::Promoted {
            format!("MirrorRelationship {name} is promoted; a new mirror needs the state established")
        } else {
            return Ok((name, spec));
        };
        Err(ModelError::invalid(format!("annotation {PREFIX}mirrorRelationship"), problem).into())
    }

    /// The UID of a claim of the same namespace, and its volume.
    pub async fn volume_to_mirror(&self, namespace: &str, name: &str) -> Result<(String, VolumeId)> {
        if !is_plain_name(name, 253) {
            return Err(ModelError::invalid("remotePVCName", "write the name of a claim of the same namespace").into());
        }
        let (claim, handle) = self.bound(namespace, name).await?;
        match VolumeId::parse(&handle).filter(VolumeId::is_pinned) {
            Some(id) => Ok((claim.reference.uid, id)),
            None => {
                Err(ModelError::invalid("remotePVCName", format!("claim {name} has no local volume of Cistern's"))
                    .into())
            }
        }
    }

    /// A claim and the handle of its volume. Until it has one, the caller is told to try again.
    async fn bound(&self, namespace: &str, name: &str) -> Result<(Claim, String)> {
        let waiting = || ModelError::Waiting(format!("claim {namespace}/{name} to exist and be bound"));
        let claim = self.claims.named(namespace, name).await?.ok_or_else(waiting)?;
        let handle = self.claims.bound_handle(&claim).await?.ok_or_else(waiting)?;
        Ok((claim, handle))
    }

    /// The volume of claim `from`, and what that claim offers `namespace`. `None` unless it has a volume of its own.
    pub async fn offer(&self, from: &ClaimName, namespace: &str) -> Result<Option<(VolumeId, Right)>> {
        let Some(owner) = self.claims.named(&from.namespace, &from.name).await? else { return Ok(None) };
        let right =
            Right::offered(Annotations::lone(&owner.annotations, "shareToNamespace").unwrap_or_default(), namespace);
        Ok(self.claims.bound_handle(&owner).await?.as_deref().and_then(VolumeId::parse).map(|id| (id, right)))
    }

    pub async fn has_reference(&self, namespace: &str, to: &ClaimName) -> Result<bool> {
        let references =
            list_all("VolumeReferences", &Api::<VolumeReference>::namespaced(self.client().clone(), namespace), None)
                .await?;
        Ok(references
            .iter()
            .any(|found| (&found.spec.pvc_namespace, &found.spec.pvc_name) == (&to.namespace, &to.name)))
    }

    /// One that is missing may be about to be applied, so the caller is told to try again.
    pub async fn check_policies(&self, settings: &Settings) -> Result<()> {
        let missing = |kind: &str, name: &str| ModelError::Waiting(format!("{kind} {name} to exist"));
        if let Some(name) = &settings.export_policy {
            let api = Api::<ExportPolicy>::all(self.client().clone());
            call("read ExportPolicy", name, unless_gone(api.get(name)))
                .await?
                .ok_or_else(|| missing("ExportPolicy", name))?;
        }
        if let Some(name) = &settings.snapshot_policy {
            let api = Api::<SnapshotPolicy>::all(self.client().clone());
            let policy = call("read SnapshotPolicy", name, unless_gone(api.get(name))).await?;
            parse_schedule(&policy.ok_or_else(|| missing("SnapshotPolicy", name))?)?;
            check_snapshot_api(self.client()).await?;
        }
        Ok(())
    }
}

/// The PersistentVolumes, of any driver, that have the LV `name`, or mount the directory, a part of it, or a directory
/// above it other than the whole export.
pub async fn volumes_on(client: &Client, storage: &Storage, name: &str) -> Result<Vec<String>> {
    let mapped = format!("-{}", name.replace('-', "--"));
    let has_it = |volume: &&PersistentVolume| match storage {
        Storage::Nfs(directory) => directory_of(volume).is_some_and(|theirs| {
            let (ours, export) = (directory.path(), PathBuf::from(directory.share.to_string()));
            theirs.starts_with(&ours) || ours.starts_with(&theirs) && !export.starts_with(&theirs)
        }),
        Storage::Local { .. } => volume.spec.as_ref().is_some_and(|spec| {
            let is_local_path = spec.local.as_ref().is_some_and(|LocalVolumeSource { path, .. }| {
                Path::new(path).ends_with(name) || path.starts_with("/dev/mapper/") && path.ends_with(&mapped)
            });
            is_local_path || spec.csi.as_ref().is_some_and(|csi| csi.volume_handle == name)
        }),
    };
    let volumes = list_all("PersistentVolumes", &Api::<PersistentVolume>::all(client.clone()), None).await?;
    Ok(volumes.iter().filter(has_it).map(ResourceExt::name_any).collect())
}
