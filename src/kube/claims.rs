//! Live reads of claims and PersistentVolumes, and the guard's finalizer on a claim.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{
    api::{call, handle_of, unless_gone, write},
    error::Result,
    velero::Restored,
};
use crate::model::{
    annotations::Annotations,
    claim::{ClaimName, ClaimRef, Terms},
    names::is_plain_name,
    share::OWNER,
};

const FINALIZER: &str = "csi.cistern.dev/csi-leak-protection";
/// For people to read. Cistern never reads it, since whoever can edit the claim can forge it.
const ANNOTATION: &str = "csi.cistern.dev/csi-volume-name";

/// The annotation that the scheduler writes once it has chosen a node for the claim's pod.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// The annotation that Kubernetes prefers to `storageClassName`.
const LEGACY_CLASS: &str = "volume.beta.kubernetes.io/storage-class";

/// The parts of a claim that Cistern looks at.
#[derive(Clone, Debug)]
pub struct Claim {
    pub reference: ClaimRef,
    pub terminating: bool,
    /// The name of the PersistentVolume that the claim is bound to.
    pub bound_to: Option<String>,
    pub terms: Terms,
    pub finalizers: Vec<String>,
    pub version: String,
    /// Only the annotations that concern Cistern.
    pub annotations: BTreeMap<String, String>,
    pub restored: Option<Restored>,
    /// The node that the scheduler has chosen, until the claim is bound.
    pub selected_node: Option<String>,
    /// The shared volume whose data it says it has. Only a claim in Cistern's own namespace can be believed.
    pub shared_volume: Option<ClaimName>,
}

impl Claim {
    pub fn is_guarded(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
    }

    /// Whether the claim is bound or terminating, so that no new volume will be made for it.
    pub fn is_settled(&self) -> bool {
        self.terminating || self.bound_to.is_some()
    }
}

impl From<PersistentVolumeClaim> for Claim {
    fn from(mut claim: PersistentVolumeClaim) -> Self {
        let spec = claim.spec.take().unwrap_or_default();
        let mut annotations = claim.metadata.annotations.take().unwrap_or_default();
        let storage_class = annotations.remove(LEGACY_CLASS).or(spec.storage_class_name);
        let bound_to = spec.volume_name.filter(|name| !name.is_empty());
        let selected_node = annotations.remove(SELECTED_NODE).filter(|_| bound_to.is_none());
        let shared_volume = annotations.get(OWNER).and_then(|name| ClaimName::parse(name));
        annotations.retain(|name, _| Annotations::concerns_cistern(name));
        Self {
            restored: Restored::of(&claim.metadata),
            reference: ClaimRef {
                namespace: claim.namespace().unwrap_or_default(),
                name: claim.name_any(),
                uid: claim.uid().unwrap_or_default(),
            },
            terminating: claim.metadata.deletion_timestamp.is_some(),
            bound_to,
            selected_node,
            shared_volume,
            terms: Terms {
                storage_class,
                attributes_class: spec.volume_attributes_class_name,
                access_modes: spec.access_modes.unwrap_or_default(),
            },
            finalizers: claim.metadata.finalizers.unwrap_or_default(),
            version: claim.metadata.resource_version.unwrap_or_default(),
            annotations,
        }
    }
}

/// Reads claims and PersistentVolumes from the API server, never from a cache.
#[derive(Clone)]
pub struct Claims {
    client: Client,
}

impl Claims {
    pub fn new(client: Client) -> Self {
        Self { client }
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub async fn named(&self, namespace: &str, name: &str) -> Result<Option<Claim>> {
        let claim =
            call("read claim", format!("{namespace}/{name}"), unless_gone(self.api(namespace).get(name))).await?;
        Ok(claim.map(Claim::from))
    }

    /// Returns the claim with exactly this UID. A later claim of the same name is another claim.
    pub async fn get(&self, claim: &ClaimRef) -> Result<Option<Claim>> {
        Ok(self.named(&claim.namespace, &claim.name).await?.filter(|found| found.reference == *claim))
    }

    pub async fn volume(&self, name: &str) -> Result<Option<PersistentVolume>> {
        call("read PersistentVolume", name, unless_gone(Api::all(self.client.clone()).get(name))).await
    }

    /// Returns the volume handle of the named PersistentVolume, which is empty if that is not a CSI volume.
    pub async fn handle_of(&self, name: &str) -> Result<Option<String>> {
        let volume = self.volume(name).await?;
        Ok(volume.map(|volume| volume.spec.and_then(|spec| spec.csi).map(|csi| csi.volume_handle).unwrap_or_default()))
    }

    /// Returns the volume handle of a bound claim, which is empty if the volume is not Cistern's. A tenant can write
    /// any name into a claim, so the PersistentVolume must name the claim in return.
    pub async fn bound_handle(&self, claim: &Claim) -> Result<Option<String>> {
        let Some(name) = claim.bound_to.as_ref().filter(|name| is_plain_name(name, 253)) else { return Ok(None) };
        let volume = self.volume(name).await?.filter(|volume| bound_claim(volume).as_ref() == Some(&claim.reference));
        Ok(volume.map(|volume| handle_of(&volume).unwrap_or_default().into()))
    }

    /// Adds the guard's finalizer. Returns false if the claim is gone.
    pub async fn guard(&self, claim: &Claim, volume_name: &str) -> Result<bool> {
        self.patch(claim, Some(volume_name)).await
    }

    /// Removes the guard's finalizer.
    pub async fn release(&self, claim: &Claim) -> Result<()> {
        self.patch(claim, None).await.map(drop)
    }

    /// Writes the whole list of finalizers. The resource version makes the write conditional, so no other finalizer is
    /// lost.
    async fn patch(&self, claim: &Claim, volume_name: Option<&str>) -> Result<bool> {
        let others = claim.finalizers.iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
        let finalizers: Vec<&str> = others.chain(volume_name.map(|_| FINALIZER)).collect();
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": claim.version,
            "finalizers": finalizers,
            "annotations": {ANNOTATION: volume_name},
        }}));
        let (reference, params) = (&claim.reference, PatchParams::default());
        let api = self.api(&reference.namespace);
        let patched = unless_gone(api.patch_metadata(&reference.name, &params, &patch));
        Ok(write("update", format!("claim {reference}"), patched).await?.is_some())
    }

    fn api(&self, namespace: &str) -> Api<PersistentVolumeClaim> {
        Api::namespaced(self.client.clone(), namespace)
    }
}

pub fn bound_claim(volume: &PersistentVolume) -> Option<ClaimRef> {
    let claim = volume.spec.as_ref()?.claim_ref.clone()?;
    Some(ClaimRef { namespace: claim.namespace?, name: claim.name?, uid: claim.uid? })
}
