//! Keeps a claim from getting a new volume while the data of an earlier claim of its name has no record, as after
//! etcd is lost. The controller checks what all agents have reported; here the agent checks the place that it is about
//! to write to, which it may never have searched.

use crate::{
    model::{
        failure::Failure,
        record::{Record, desired::State},
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        sweeper::{
            index::{OrphanIndex, Place},
            search::search,
        },
    },
};

/// Why the volume must not be made, if `place` has the data of an earlier claim of the same name.
pub(super) async fn namesake_in(
    cx: &NodeContext,
    index: &OrphanIndex,
    place: Place<'_>,
    record: &Record,
) -> Result<Option<NodeError>> {
    let is_new = record.desired.state == State::Provisional && record.status.allocation.is_none();
    let ignores_orphans = record.volume().is_some_and(|volume| volume.ignores_orphans);
    let Some(claim) = record.identity.claim.as_ref().filter(|_| is_new && !ignores_orphans) else { return Ok(None) };
    if index.rules_out(&place, claim) {
        return Ok(None);
    }
    let membership = cx.membership.refresh(&*cx.store).await.ok();
    let orphans = match search(cx, index, &place, membership.as_ref()).await {
        Ok(found) => found.orphans,
        Err(error) if error.is_transient() => return Err(error),
        // One damaged volume must not stop all new ones, and a place that is out of reach fails by itself.
        Err(error) => {
            tracing::warn!("{place} was not searched: {error}");
            Vec::new()
        }
    };
    let Some(objection) = orphans.iter().find_map(|orphan| orphan.objection_to(claim)) else { return Ok(None) };
    if !index.report.borrow().orphans.iter().any(|orphan| orphan.objection_to(claim).is_some()) {
        index.outdate();
    }
    Ok(Some(objection.into()))
}
