//! The leak guard's first step, which CreateVolume takes: the claim gets the guard's finalizer before any record is
//! made for it. From then on the guard needs neither the call nor this process.

use crate::{
    controller::error::{ControllerError, Result},
    kube::{
        claims::{Claim, Claims},
        error::ApiError,
        retry::retry_on_conflict,
    },
    model::claim::{ClaimRef, Terms},
};

const CONFLICT_ATTEMPTS: usize = 5;

/// Puts the guard's finalizer on the claim, and returns what the record must say of that claim. Call this before
/// anything is allocated.
pub(super) async fn guard_claim(
    claims: &Claims,
    namespace: &str,
    name: &str,
    volume_name: &str,
) -> Result<(ClaimRef, Terms)> {
    let described_as = &format!("{namespace}/{name}");
    retry_on_conflict(CONFLICT_ATTEMPTS, || async move {
        let claim = admit(described_as, claims.named(namespace, name).await?, volume_name)?;
        // The finalizer is written only once, since each write makes the provisioner's rescheduling conflict.
        if claim.is_guarded() || claims.guard(&claim, volume_name).await? {
            Ok((claim.reference, claim.terms))
        } else {
            Err(ApiError::Conflict(format!("claim {described_as}")).into())
        }
    })
    .await
}

/// Returns the claim, if a volume called `volume_name` may be made for it. The external provisioner sends no UID, but
/// names the volume after the claim's.
fn admit(described_as: &str, claim: Option<Claim>, volume_name: &str) -> Result<Claim> {
    let problem = match claim {
        None => "does not exist".into(),
        Some(claim) if !volume_name.ends_with(&claim.reference.uid) => format!(
            "has the UID {}, and {volume_name} is named after another (it was made again, or the provisioner \
             runs with --volume-name-uuid-length)",
            claim.reference.uid
        ),
        Some(Claim { terminating: true, .. }) => "is being deleted".into(),
        Some(Claim { bound_to: Some(volume), .. }) => format!("is already bound to {volume}"),
        Some(claim) => return Ok(claim),
    };
    Err(ControllerError::ClaimUnusable { claim: described_as.into(), problem })
}
