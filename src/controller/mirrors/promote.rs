//! Promotes a mirror. The source is fenced first, so that pods can never mount both copies.
//!
//! A planned promotion then reads the source itself, once the source's agent finds it unused. An unplanned one returns
//! the mirror to its last complete round, and holds the other mirrors of that round back at the same point.

use super::{
    checkpoint::take_checkpoints,
    locks::NamespaceLocks,
    namespace::{claims_in, volume_of},
    next::{Next, next},
    records::{namespace_of, reads, update_record},
    replacement::diverges,
    round::{gather, needing_checkpoint, order_round, settle},
    terms::Goal,
};
use crate::{
    controller::error::Result,
    kube::{
        claims::{Claim, Claims},
        events::{Notice, about_claim},
    },
    model::{
        claim::ClaimName,
        error::ModelError,
        intake::{Pass, Role},
        record::Record,
    },
    store::Store,
};

pub struct Promoter<'a> {
    pub store: &'a dyn Store,
    pub claims: &'a Claims,
    pub locks: &'a NamespaceLocks,
}

impl Promoter<'_> {
    /// Takes the promotion one step further. Returns false if there is nothing to order: the mirror holds nothing yet,
    /// or is being closed already.
    pub async fn promote(&self, record: &mut Record, goal: Goal) -> Result<bool> {
        loop {
            let (namespace, client) = (namespace_of(record), self.claims.client());
            let lock = self.locks.acquire(&namespace).await?;
            let round = settle(self.store, record, goal.independent).await?;
            let Next::Order(last) = next(record, true) else { return Ok(false) };
            let in_namespace = claims_in(self.claims.client(), &namespace).await?;
            let theirs = in_namespace.source_of(record);
            // A mirror that keeps its own data, or whose claim is being deleted, takes nothing's place.
            let replaces = |own: &&Claim| record.passes().is_synced() && !diverges(theirs, &own.reference.name);
            let Some(own) = in_namespace.of(record).filter(replaces) else { return self.close(record, *last).await };
            let source = match theirs {
                Some(claim) => volume_of(self.store, self.claims, claim).await?.map(|volume| (claim, volume)),
                None => None,
            };

            let has_last_changes = record.passes().has_role(Role::Fenced) && record.passes().committed().is_some();
            let obstacle = match &source {
                _ if has_last_changes => None,
                None => Some("its source is gone".into()),
                Some((_, volume)) if let Some(why) = self.why_unplanned(record, volume, goal) => Some(why),
                Some((claim, volume)) if volume.is_fenced() => {
                    return Err(
                        ModelError::Waiting(format!("the move of claim {} to end", claim.reference.name)).into()
                    );
                }
                Some((claim, volume)) if reads(record, volume) && round.is_under_way() => {
                    self.fence(claim, volume, own).await?;
                    return round.check_not_waiting(record).map(|()| true);
                }
                Some((claim, volume)) => {
                    let members = gather(self.store, self.claims, record, volume, Role::Fenced, goal).await?;
                    if let Some(mirrors) = needing_checkpoint(&members) {
                        drop(lock);
                        take_checkpoints(self.store, mirrors).await?;
                    } else {
                        self.fence(claim, volume, own).await?;
                        order_round(self.store, members, None).await?;
                    }
                    continue;
                }
            };

            if let Some((claim, volume)) = &source {
                self.fence(claim, volume, own).await?;
            }
            if let Some(why) = obstacle {
                if !goal.independent {
                    self.hold_companions(record, own).await?;
                }
                let message = format!("it lacks what was written to its source after the last transfer: {why}");
                Notice::warning(about_claim(own.reference.clone()), "UnplannedPromotion", message).post(client).await;
            }
            return self.close(record, *last).await;
        }
    }

    /// Says why the last changes cannot be taken from the source, if they cannot.
    fn why_unplanned(&self, record: &Record, source: &Record, goal: Goal) -> Option<String> {
        if goal.force {
            Some("force is set".into())
        } else if let Some(claim) = record.mirror().and_then(|mirror| mirror.held_by.as_ref()) {
            Some(format!("it keeps to the point in time of claim {}", claim.name))
        } else if !self.store.nodes().is_up(&source.placement.node) {
            Some(format!("node {} is not ready", source.placement.node))
        } else {
            let failure = record.status.failure.as_ref();
            failure
                .filter(|_| reads(record, source) && record.passes().has_lost_its_source())
                .map(|fault| fault.message.clone())
        }
    }

    /// Marks the source as replaced, after which its agent refuses to mount it.
    async fn fence(&self, claim: &Claim, source: &Record, replacement: &Claim) -> Result<()> {
        let name = ClaimName::from(replacement.reference.clone());
        if source.replaced_by().contains(&name) {
            return Ok(());
        }
        let fenced = self
            .store
            .update(&source.with(|source| source.edit_volume(|volume| volume.replaced_by.push(name))))
            .await?;
        if let Err(refusal) = fenced.check_not_replaced() {
            Notice::warning(about_claim(claim.reference.clone()), "Replaced", refusal).post(self.claims.client()).await;
        }
        Ok(())
    }

    /// Keeps the other mirrors of the record's round at that round's point in time.
    async fn hold_companions(&self, record: &Record, own: &Claim) -> Result<()> {
        let name = ClaimName::from(own.reference.clone());
        let hold = |other: &mut Record| {
            let was_with_it = other.passes().round().is_some_and(|round| round.mirrors.contains(record.id()));
            if let Some(mirror) = other.mirror_mut().filter(|_| was_with_it) {
                mirror.held_by.get_or_insert_with(|| name.clone());
            }
        };
        for id in record.passes().round().into_iter().flat_map(|round| &round.mirrors).filter(|id| *id != record.id()) {
            self.store.amend_if_there(id, &hold).await?;
        }
        Ok(())
    }

    /// Orders the last pass, after which the mirror is an ordinary volume.
    async fn close(&self, record: &mut Record, last: Pass) -> Result<bool> {
        let order = |record: &mut Record| {
            // A former source that has followed its replacement is no longer the stale copy.
            if record.passes().is_synced() {
                record.edit_volume(|volume| volume.replaced_by.clear());
            }
            record.order(last);
            if let Some(intake) = record.intake_mut() {
                intake.rate = None;
            }
        };
        update_record(self.store, record, order).await?;
        Ok(true)
    }
}
