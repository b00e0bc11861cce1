//! Finds the claim that a clone or a mirror names as its source, which must be in the same namespace.

use kube::Api;

use crate::{
    controller::error::Result,
    kube::{
        api::{call, unless_gone},
        claims::{Claim, Claims},
        crds::mirrors::{MirrorRelationship, MirrorRelationshipSpec, MirrorState},
    },
    model::{annotations::PREFIX, claim::ClaimName, error::ModelError, id::VolumeId, names::is_plain_name},
};

/// Returns the volume of the claim that `cloneFromPVC` names.
pub(super) async fn volume_to_clone(claims: &Claims, namespace: &str, name: &str) -> Result<VolumeId> {
    let refuse = |problem: &str| {
        ModelError::invalid(format!("annotation {PREFIX}cloneFromPVC"), format!("claim {namespace}/{name} {problem}"))
    };
    let (_, handle) = bound(claims, namespace, name).await?;
    Ok(VolumeId::parse(&handle).ok_or_else(|| refuse("has no volume of Cistern's that is its own"))?)
}

/// Returns the relationship that a new claim names, which must name that claim in return.
pub(super) async fn relationship_of(
    claims: &Claims,
    claim: &Claim,
    name: &str,
) -> Result<(ClaimName, MirrorRelationshipSpec)> {
    let name = ClaimName { namespace: claim.reference.namespace.clone(), name: name.into() };
    let api = Api::<MirrorRelationship>::namespaced(claims.client().clone(), &name.namespace);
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

/// Returns the UID of the source's claim, and the id of its local volume.
pub async fn volume_to_mirror(claims: &Claims, namespace: &str, name: &str) -> Result<(String, VolumeId)> {
    if !is_plain_name(name, 253) {
        return Err(ModelError::invalid("remotePVCName", "write the name of a claim of the same namespace").into());
    }
    let (claim, handle) = bound(claims, namespace, name).await?;
    match VolumeId::parse(&handle).filter(VolumeId::is_pinned) {
        Some(id) => Ok((claim.reference.uid, id)),
        None => {
            Err(ModelError::invalid("remotePVCName", format!("claim {name} has no local volume of Cistern's")).into())
        }
    }
}

/// Returns a claim and the handle of its volume. Fails with `Waiting` until the claim exists and is bound.
async fn bound(claims: &Claims, namespace: &str, name: &str) -> Result<(Claim, String)> {
    let waiting = || ModelError::Waiting(format!("claim {namespace}/{name} to exist and be bound"));
    let claim = claims.named(namespace, name).await?.ok_or_else(waiting)?;
    let handle = claims.bound_handle(&claim).await?.ok_or_else(waiting)?;
    Ok((claim, handle))
}
