//! Reads the two consents that a grant needs: the owner's `shareToNamespace`, and a VolumeReference in the other
//! namespace.

use kube::{Api, Client};

use crate::{
    kube::{api::list_all, claims::Claims, crds::policies::VolumeReference, error::Result},
    model::{annotations::Annotations, claim::ClaimName, grant::Right, id::VolumeId},
};

/// Returns the volume of claim `from`, and the right that this claim offers `namespace`. `None` unless the claim has a
/// volume of its own.
pub async fn offer(claims: &Claims, from: &ClaimName, namespace: &str) -> Result<Option<(VolumeId, Right)>> {
    let Some(owner) = claims.named(&from.namespace, &from.name).await? else { return Ok(None) };
    let right =
        Right::offered(Annotations::lone(&owner.annotations, "shareToNamespace").unwrap_or_default(), namespace);
    Ok(claims.bound_handle(&owner).await?.as_deref().and_then(VolumeId::parse).map(|id| (id, right)))
}

/// Whether `namespace` has a VolumeReference to the claim `to`.
pub async fn has_reference(client: &Client, namespace: &str, to: &ClaimName) -> Result<bool> {
    let references =
        list_all("VolumeReferences", &Api::<VolumeReference>::namespaced(client.clone(), namespace), None).await?;
    Ok(references.iter().any(|found| (&found.spec.pvc_namespace, &found.spec.pvc_name) == (&to.namespace, &to.name)))
}
