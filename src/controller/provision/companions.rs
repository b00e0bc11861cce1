//! Makes a pod's new claims land on a node that has room for all of them, which the scheduler checks only one by one.
//!
//! Each call makes its own volume, and answers only once the pod's other claims have theirs on that node. If one does not
//! fit, the others give the node up too. Their volumes stay for a while, so that the scheduler sees the node as full and
//! tries another; the leak guard then removes them.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::tenants::Tenants;
use crate::{
    controller::error::{ControllerError, Result},
    kube::{claims::Claim, classes::class_of},
    model::{
        DRIVER_NAME, annotations::Annotations, claim::ClaimRef, error::ModelError, parameters::Parameters,
        record::Record,
    },
    store::{Store, cache::Index},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The scheduler writes the node on one claim after another, well within this many polls.
const POLLS_WITHOUT_NODE: usize = 30;
/// A claim that has the node and gets no volume may be waiting for this very one, as its clone would.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(PartialEq)]
enum Standing {
    /// It has its room on the node, or needs none any more.
    Placed,
    Coming,
    /// It has not been given the node, or has been refused there.
    Elsewhere,
}

/// The other claims of the claim's pods that are about to get a local volume where the scheduler says.
pub(super) async fn companions_of(tenants: &Tenants, claim: &ClaimRef) -> Result<Vec<ClaimRef>> {
    let mut companions = Vec::new();
    for name in tenants.unscheduled.companions_of(claim) {
        let Some(other) = tenants.index.named(&claim.namespace, &name) else { continue };
        if other.is_settled() || Annotations::lone(&other.annotations, "shareFromPVC").is_some() {
            continue;
        }
        let Some(class) = class_of(tenants.claims.client(), &other.terms).await? else { continue };
        if class.provisioner == DRIVER_NAME
            && class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer")
            && Parameters::parse(&class.parameters.unwrap_or_default()).is_ok_and(|class| !class.is_nfs())
        {
            companions.push(other.reference.clone());
        }
    }
    Ok(companions)
}

/// Returns the record once it may be given out, or fails so that the scheduler chooses again.
pub(super) async fn await_companions(store: &dyn Store, tenants: &Tenants, record: Record) -> Result<Record> {
    let Some(claim) = record.identity.claim.as_ref().filter(|_| record.held_since().is_some()) else {
        return Ok(record);
    };
    let (companions, node) = (companions_of(tenants, claim).await?, &record.placement.node);
    let (deadline, mut without_node) = (Instant::now() + PATIENCE, 0);
    loop {
        let standing = |other: &ClaimRef| standing(store, tenants.index.named(&other.namespace, &other.name), node);
        let elsewhere = companions.iter().find(|other| standing(other) == Standing::Elsewhere);
        without_node += usize::from(elsewhere.is_some());
        if companions.iter().all(|other| standing(other) == Standing::Placed) {
            break;
        }
        let is_late = Instant::now() >= deadline;
        if without_node > POLLS_WITHOUT_NODE || is_late && without_node > 0 {
            let other = elsewhere.map_or("another claim".into(), |other| format!("claim {}", other.name));
            return Err(ControllerError::NoNode(format!("node {node} does not take {other} of its pod as well")));
        }
        if is_late {
            break;
        }
        sleep(POLL_INTERVAL).await;
    }
    // From this write on, the guard leaves the volume to its PersistentVolume.
    let record = store.amend(record.id(), &|record| record.edit_volume(|volume| volume.held_since = None)).await?;
    if record.is_doomed() {
        return Err(ModelError::Busy { volume: record.id().to_string(), with: "it is being deleted" }.into());
    }
    Ok(record)
}

fn standing(store: &dyn Store, claim: Option<std::sync::Arc<Claim>>, node: &str) -> Standing {
    let Some(claim) = claim.filter(|claim| !claim.is_settled()) else { return Standing::Placed };
    let has_room = |record: &Record| {
        let is_made = record.is_usable() || record.status.cut_at.is_some() && !record.is_doomed();
        is_made && record.placement.node == node && record.identity.claim.as_ref() == Some(&claim.reference)
    };
    if claim.selected_node.as_deref() != Some(node) {
        Standing::Elsewhere
    } else if store.cache().indexed(Index::namesakes(&claim.reference)).iter().any(|record| has_room(record)) {
        Standing::Placed
    } else {
        Standing::Coming
    }
}
