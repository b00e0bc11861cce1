//! Live reads of the claims, relationships and pods in a mirror's namespace.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::{Api, Client};

use crate::{
    kube::{
        api::list_all,
        claims::{Claim, Claims},
        crds::mirrors::MirrorRelationship,
        error::Result,
        pods,
    },
    model::{id::VolumeId, record::Record},
    store::Store,
};

/// A namespace's claims. Both ends are found from a mirror's record alone, since its relationship may be gone.
pub struct NamespaceClaims(Vec<Claim>);

impl NamespaceClaims {
    /// Returns the mirror's own claim, unless that is being deleted.
    pub fn of(&self, mirror: &Record) -> Option<&Claim> {
        self.0.iter().find(|claim| !claim.terminating && claim.bound_to.as_ref() == Some(&mirror.identity.volume_name))
    }

    pub fn source_of(&self, mirror: &Record) -> Option<&Claim> {
        let uid = &mirror.mirror()?.remote_uid;
        self.0.iter().find(|claim| claim.reference.uid == *uid)
    }
}

pub async fn claims_in(client: &Client, namespace: &str) -> Result<NamespaceClaims> {
    let claims = list_all("claims", &Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace), None).await?;
    Ok(NamespaceClaims(claims.into_iter().map(Claim::from).collect()))
}

pub async fn relationships_in(client: &Client, namespace: &str) -> Result<Vec<MirrorRelationship>> {
    list_all("MirrorRelationships", &Api::namespaced(client.clone(), namespace), None).await
}

/// Returns the names of the claims of each pod that has not ended.
pub async fn claims_of_pods(client: &Client, namespace: &str) -> Result<Vec<Vec<String>>> {
    let all = list_all("pods", &Api::<Pod>::namespaced(client.clone(), namespace), None).await?;
    Ok(all.iter().filter(|pod| !pods::has_ended(pod)).map(|pod| pods::claims_of(pod).collect()).collect())
}

/// Returns the volume of a source's claim, if that volume holds data of its own. During a move the claim has no
/// PersistentVolume, so the cache supplies the id.
pub async fn volume_of(store: &dyn Store, claims: &Claims, claim: &Claim) -> Result<Option<Record>> {
    let handle = claims.bound_handle(claim).await?;
    let is_moving = |it: &Record| it.is_fenced() && claim.bound_to.as_ref() == Some(&it.identity.volume_name);
    let moving = || store.cache().select(is_moving).first().map(|record| record.id().clone());
    let Some(id) = handle.as_deref().map_or_else(moving, VolumeId::parse) else { return Ok(None) };
    Ok(store.find(&id).await?.filter(|record| record.is_usable() && record.intake().is_none()))
}
