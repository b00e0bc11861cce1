//! The calls for a claim that shares the volume of another namespace's claim.

use super::{
    consent::{has_reference, offer},
    query::get_volume,
    request::{CreateVolume, Created},
};
use crate::{
    controller::error::Result,
    kube::claims::{Claim, Claims},
    model::{
        annotations::PREFIX,
        claim::ClaimName,
        error::ModelError,
        grant::{Grant, MAX_GRANTS, Right},
        record::{Record, desired::State},
        size_range::SizeRange,
    },
    store::Store,
};

pub(super) async fn grant_volume(
    store: &dyn Store,
    claims: &Claims,
    request: &CreateVolume,
    claim: &Claim,
    from: &ClaimName,
    must_be_encrypted: bool,
) -> Result<Created> {
    let namespace = &claim.reference.namespace;
    let refuse = |problem: String| Err(ModelError::invalid(format!("annotation {PREFIX}shareFromPVC"), problem).into());
    request.limits.check_nfs()?;
    // The two sides can agree in any order, so both errors say "not yet". Neither reveals whether the owner's claim
    // exists.
    if !has_reference(claims.client(), namespace, from).await? {
        return Err(ModelError::Waiting(format!("a VolumeReference to claim {from} in namespace {namespace}")).into());
    }
    let Some((id, right @ (Right::ReadOnly | Right::ReadWrite))) = offer(claims, from, namespace).await? else {
        return Err(ModelError::Waiting(format!(
            "claim {from} to be bound, and to list {namespace} in {PREFIX}shareToNamespace"
        ))
        .into());
    };
    let mut record = get_volume(store, &id.to_string()).await?;
    record.check_managed("shared")?;
    if record.is_pinned() {
        return refuse(format!("claim {from} has a local volume; only an NFS volume or a share can be shared"));
    } else if record.identity.settings.private {
        return refuse(format!("the class of claim {from} does not allow shareToNamespace"));
    } else if must_be_encrypted && record.encryption().is_none() {
        return refuse(format!("this claim must be encrypted, and the volume of claim {from} is not"));
    } else if record.desired.state != State::Kept {
        return Err(ModelError::Waiting(format!("volume {id} to be Kept")).into());
    }
    request.capabilities.iter().try_for_each(|capability| capability.through_server().map(drop))?;
    check_size(&record, request.size)?;
    let grant = Grant {
        claim: claim.reference.clone(),
        volume_name: request.name.clone(),
        from: from.clone(),
        right,
        evict_until: None,
    };
    let granted_handle = Some(grant.handle(&id).to_string());
    if record.grant(&grant.claim.uid).is_none() {
        if record.grants().len() >= MAX_GRANTS {
            return refuse(format!("a volume can be shared with at most {MAX_GRANTS} claims"));
        }
        record = store.update(&record.with(|record| record.edit_volume(|volume| volume.grants.push(grant)))).await?;
    }
    Ok(Created { record, granted_handle })
}

/// Fails if a claim that shares the volume asks for more than its size.
pub(super) fn check_size(record: &Record, SizeRange { required, .. }: SizeRange) -> Result<(), ModelError> {
    let size = record.size();
    if required > size {
        return Err(ModelError::CannotGrow {
            volume: record.id().to_string(),
            problem: format!("it is another claim's, and has {size}"),
        });
    }
    Ok(())
}
