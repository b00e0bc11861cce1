//! What has become of a promoted claim, which decides whether its source stays fenced and its companions stay held
//! back.

use super::{records::update_record, terms::Goal};
use crate::{
    controller::error::Result,
    kube::claims::{Claim, Claims},
    model::{
        annotations::Annotations,
        claim::ClaimName,
        error::ModelError,
        id::VolumeId,
        intake::{DIVERGE_FROM, Role},
        record::Record,
    },
    store::Store,
};

/// What has become of a claim whose promotion has begun.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replacement {
    /// The claim is taking the last changes, or is being reestablished and still has its own data.
    Undecided,
    Promoted,
    /// The claim has been deleted, or is an ordinary mirror again.
    Withdrawn,
}

pub async fn replacement(store: &dyn Store, claims: &Claims, name: &ClaimName) -> Result<Replacement> {
    let Some(claim) = claims.named(&name.namespace, &name.name).await?.filter(|claim| !claim.terminating) else {
        return Ok(Replacement::Withdrawn);
    };
    let id = claims.bound_handle(&claim).await?.as_deref().and_then(VolumeId::parse);
    let Some(id) = id else { return Ok(Replacement::Undecided) };
    let Some(record) = store.find(&id).await? else { return Ok(Replacement::Undecided) };
    let was_reopened = record.intake().is_some_and(|intake| intake.reopened_at.is_some());
    Ok(if record.mirror().is_none() || record.passes().has_role(Role::Last) {
        Replacement::Promoted
    } else if record.passes().has_role(Role::Fenced) || was_reopened && !record.passes().is_synced() {
        Replacement::Undecided
    } else {
        Replacement::Withdrawn
    })
}

/// Whether the source's claim asks to stay in use beside the claim named `promoted`.
pub fn diverges(source: Option<&Claim>, promoted: &str) -> bool {
    source.and_then(|claim| Annotations::lone(&claim.annotations, DIVERGE_FROM)).map(str::trim) == Some(promoted)
}

/// Fails while the mirror has to stay at the point in time to which another mirror of its round was promoted. Otherwise
/// clears `held_by`.
pub async fn check_not_held(store: &dyn Store, claims: &Claims, record: &mut Record, goal: Goal) -> Result<()> {
    let Some(claim) = record.mirror().and_then(|mirror| mirror.held_by.clone()) else { return Ok(()) };
    if goal.independent || replacement(store, claims, &claim).await? == Replacement::Withdrawn {
        let release = |record: &mut Record| {
            if let Some(mirror) = record.mirror_mut() {
                mirror.held_by = None;
            }
        };
        return Ok(update_record(store, record, release).await?);
    }
    let problem = format!(
        "it stays at the point in time to which claim {} was promoted; promote it too, or set independent",
        claim.name
    );
    Err(ModelError::wrong_use(record.id(), problem).into())
}
