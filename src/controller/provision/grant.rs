//! The calls for a claim that shares the volume of another namespace's claim.

use super::{
    Provisioner,
    query::get_volume,
    request::{CreateVolume, Created},
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::claims::Claim,
    model::{
        annotations::PREFIX,
        claim::ClaimName,
        error::ModelError,
        grant::{Grant, MAX_GRANTS, Right},
        record::{Record, desired::State},
        size_range::SizeRange,
    },
};

pub(super) async fn grant_volume(
    provisioner: &Provisioner,
    request: &CreateVolume,
    claim: &Claim,
    from: &ClaimName,
) -> Result<Created> {
    let (tenants, namespace) =
        (provisioner.tenants.as_ref().ok_or(ModelError::Missing("a cluster"))?, &claim.reference.namespace);
    let refuse = |problem: String| Err(ModelError::invalid(format!("annotation {PREFIX}shareFromPVC"), problem));
    request.limits.check_nfs()?;
    // The two sides can agree in any order, so these say "not yet". They do not tell whether that claim exists.
    if !tenants.has_reference(namespace, from).await? {
        return Err(ModelError::Waiting(format!("a VolumeReference to claim {from} in namespace {namespace}")).into());
    }
    let Some((id, right @ (Right::ReadOnly | Right::ReadWrite))) = tenants.offer(from, namespace).await? else {
        return Err(ModelError::Waiting(format!(
            "claim {from} to be bound, and to list {namespace} in {PREFIX}shareToNamespace"
        ))
        .into());
    };
    let mut record = get_volume(&*provisioner.store, &id.to_string()).await?;
    record.check_managed("shared")?;
    if record.is_pinned() {
        return refuse(format!("claim {from} has a local volume; only an NFS volume or a share can be shared"))
            .map_err(ControllerError::from);
    } else if record.identity.settings.private {
        return refuse(format!("the class of claim {from} does not allow shareToNamespace"))
            .map_err(ControllerError::from);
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
            return refuse(format!("a volume can be shared with at most {MAX_GRANTS} claims"))
                .map_err(ControllerError::from);
        }
        record = provisioner
            .store
            .update(&record.with(|record| record.edit_volume(|volume| volume.grants.push(grant))))
            .await?;
    }
    Ok(Created { record, granted_handle })
}

pub(super) fn check_size(record: &Record, SizeRange { required, .. }: SizeRange) -> Result<()> {
    let size = record.size();
    if required > size {
        return Err(ModelError::CannotGrow {
            volume: record.id().to_string(),
            problem: format!("it is another claim's, and has {size}"),
        }
        .into());
    }
    Ok(())
}
