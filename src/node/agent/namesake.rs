//! Keeps a claim from getting a new volume while the data of an earlier claim of its name has no record, as after
//! etcd is lost. The controller checks what all agents have reported; here the agent checks the place that it is about
//! to write to, which it may never have searched.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use tokio::{sync::watch, time::timeout};

use super::strays::Place;
use crate::{
    model::{
        failure::Failure,
        record::{ClaimRef, Record, State},
        sweep::Stray,
    },
    node::{
        Node,
        error::{NodeError, Result},
    },
    work::tasks::locked,
};

/// How long a pool or an export that hangs can hold up the node's report.
const REPORT_PATIENCE: Duration = Duration::from_secs(10);

/// What the searches for strays have found, and whether that is still good.
#[derive(Default)]
pub struct Searches {
    /// Goes up whenever records may have been lost. That starts a sweep, and outdates all earlier searches.
    pub(super) epoch: watch::Sender<u64>,
    /// The epoch in which the last finished sweep began.
    pub(super) swept: watch::Sender<u64>,
    /// For each place, the epoch of its last search and the claims whose data it found.
    heirs: Mutex<HashMap<String, (u64, Vec<ClaimRef>)>>,
}

impl Searches {
    pub(super) fn outdate(&self) {
        self.epoch.send_modify(|epoch| *epoch += 1);
    }

    pub(super) fn note(&self, place: &Place<'_>, epoch: u64, strays: &[Stray]) {
        let heirs = strays.iter().filter_map(Stray::heir).cloned().collect();
        locked(&self.heirs).insert(place.to_string(), (epoch, heirs));
    }

    fn rules_out(&self, place: &Place<'_>, claim: &ClaimRef) -> bool {
        let now = *self.epoch.borrow();
        locked(&self.heirs)
            .get(&place.to_string())
            .is_some_and(|(epoch, heirs)| *epoch == now && !heirs.iter().any(|heir| heir.is_namesake_of(claim)))
    }
}

impl Node {
    /// A report makes the controller offer the node, so the first one after a loss must already list the strays.
    pub(super) async fn sweep_if_report_was_lost(&self) -> Result<()> {
        if self.store.take_report_loss(&self.name).await? {
            self.searches.outdate();
            let (wanted, mut swept) = (*self.searches.epoch.borrow(), self.searches.swept.subscribe());
            drop(timeout(REPORT_PATIENCE, swept.wait_for(|swept| *swept >= wanted)).await);
        }
        Ok(())
    }

    /// Why the volume must not be made, if `place` has the data of an earlier claim of the same name.
    pub(super) async fn namesake_in(&self, place: Place<'_>, record: &Record) -> Result<Option<NodeError>> {
        let is_new = record.spec.state == State::Provisional && record.status.allocation.is_none();
        let Some(claim) = record.spec.claim.clone().filter(|_| is_new && !record.spec.ignores_orphans) else {
            return Ok(None);
        };
        if self.searches.rules_out(&place, &claim) {
            return Ok(None);
        }
        let membership = self.refresh_membership().await.ok();
        let strays = match self.search(&place, membership.as_ref()).await {
            Ok(found) => found.strays,
            Err(error) if error.is_transient() => return Err(error),
            // One damaged volume must not stop all new ones, and a place that is out of reach fails by itself.
            Err(error) => {
                tracing::warn!("{place} was not searched: {error}");
                Vec::new()
            }
        };
        let Some(objection) = strays.iter().find_map(|stray| stray.objection_to(&claim)) else { return Ok(None) };
        if !self.findings.borrow().strays.iter().any(|stray| stray.objection_to(&claim).is_some()) {
            self.searches.outdate();
        }
        Ok(Some(objection.into()))
    }
}
