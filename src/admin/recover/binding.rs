//! Which name a rebuilt PersistentVolume gets, and which claim may bind to it.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume};
use kube::ResourceExt;

use crate::{kube::owners::Owners, model::record::Record};

/// Cistern's PersistentVolumes, by handle.
pub type Volumes = HashMap<String, PersistentVolume>;

pub struct Binding {
    pub name: String,
    pub claim: ObjectReference,
    /// If false, the PersistentVolume will be Released.
    pub binds: bool,
}

/// The PersistentVolume names and the claims that existing PersistentVolumes, or earlier steps, have taken.
pub struct Taken {
    names: HashSet<String>,
    /// Claims that do not exist yet, or are not bound yet, by namespace and name.
    claims: HashSet<(String, String)>,
}

impl Taken {
    pub fn by(volumes: &Volumes) -> Self {
        let waiting = volumes.values().filter_map(|volume| volume.spec.as_ref()?.claim_ref.clone());
        let claims = waiting.filter(|claim| claim.uid.is_none()).filter_map(|claim| claim.namespace.zip(claim.name));
        Self { names: volumes.values().map(ResourceExt::name_any).collect(), claims: claims.collect() }
    }

    /// Chooses the name and claimRef of a new PersistentVolume. A volume goes to the claim that names it. With
    /// `may_wait`, which is for a volume whose record was lost too, it waits for a claim of its old name. Any other
    /// keeps the UID of a claim that is gone, so that it is Released and nothing can bind to it.
    pub fn bind(&mut self, record: &Record, owners: &Owners, may_wait: bool) -> Binding {
        let is_valid = record
            .identity
            .volume_name
            .split(['-', '.'])
            .all(|part| !part.is_empty() && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit()));
        let has_own_name = is_valid && self.names.insert(record.identity.volume_name.clone());
        let name = if has_own_name { record.identity.volume_name.clone() } else { record.id().to_string() };
        let reference = |namespace: &str, name: &str, uid: Option<&str>| ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("PersistentVolumeClaim".into()),
            namespace: Some(namespace.into()),
            name: Some(name.into()),
            uid: uid.map(String::from),
            ..ObjectReference::default()
        };
        let Some(made_for) = record.identity.claim.as_ref().filter(|_| has_own_name && !record.desired.tenure.rebound)
        else {
            return Binding { name, claim: reference("default", "unknown", Some("unknown")), binds: false };
        };
        let is_free = owners.namesake(made_for).is_none_or(|claim| !claim.is_settled());
        let (uid, binds) = match owners.claim_of(record) {
            Some(claim) => (Some(claim.reference.uid.as_str()), true),
            None if may_wait && is_free && self.claims.insert((made_for.namespace.clone(), made_for.name.clone())) => {
                (None, true)
            }
            None => (Some(made_for.uid.as_str()), false),
        };
        Binding { name, claim: reference(&made_for.namespace, &made_for.name, uid), binds }
    }
}
