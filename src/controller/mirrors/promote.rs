//! Promotion. The source is fenced first, so that the two copies are never both given to pods.
//!
//! A planned promotion then reads the source itself, once its agent finds it unused. An unplanned one returns the
//! mirror to its last complete round, and holds the other mirrors of that round at the same point.

use super::{
    Mirrors,
    follow::Goal,
    next::{Next, next},
    replaced::{Replacement, diverges},
    round::unkept,
    together::namespace_of,
};
use crate::{
    controller::error::Result,
    kube::{
        claims::Claim,
        error::ApiError,
        events::{Notice, about_claim},
    },
    model::{
        claim::ClaimName,
        error::ModelError,
        id::random_token,
        intake::{Pass, Role, Round},
        record::Record,
    },
};

impl Mirrors {
    /// False if there is nothing to order: the mirror holds nothing yet, or is being closed already.
    pub(super) async fn promote(&self, record: &mut Record, goal: Goal) -> Result<bool> {
        loop {
            let (namespace, client) = (namespace_of(record), self.tenants.client());
            let turn = self.lock(&namespace).await?;
            let round = self.settle(record, goal.independent).await?;
            let Next::Order(last) = next(record, true) else { return Ok(false) };
            let claims = self.claims_in(&namespace).await?;
            let theirs = claims.source_of(record);
            // A mirror that keeps its own data, or whose claim is being deleted, takes nothing's place.
            let replaces = |own: &&Claim| record.passes().is_synced() && !diverges(theirs, &own.reference.name);
            let Some(own) = claims.of(record).filter(replaces) else { return self.close(record, *last).await };
            let source = match theirs {
                Some(claim) => self.volume_of(claim).await?.map(|volume| (claim, volume)),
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
                    let members = self.gather(record, volume, Role::Fenced, goal).await?;
                    if let Some(mirrors) = unkept(&members) {
                        drop(turn);
                        self.keep_whole(mirrors).await?;
                    } else {
                        self.fence(claim, volume, own).await?;
                        self.order_round(members, None).await?;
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

    /// Must come before the source is given back to its pods: a pass that reads a volume as it is written is torn, and
    /// one that has ended would no longer hold the last changes.
    pub(super) async fn call_off(&self, mirror: &mut Record) -> Result<()> {
        self.settle(mirror, false).await?;
        let call_off = |mirror: &mut Record| match mirror.passes().committed() {
            _ if !mirror.passes().has_role(Role::Fenced) => {}
            Some(_) => mirror.pass_mut().into_iter().for_each(|pass| pass.role = Role::Interim),
            None => {
                // A round that no other mirror is in: it is broken from the start, and remembers the companions.
                let round = mirror.passes().round().map(|round| Round { id: random_token(), ..round.clone() });
                mirror.order(Pass { round, ..Pass::new(None, Role::Interim) });
            }
        };
        self.change(mirror, call_off).await
    }

    /// Fails while the mirror has to stay at the point in time to which another of its round was promoted.
    pub(super) async fn check_not_held(&self, record: &mut Record, goal: Goal) -> Result<()> {
        let Some(claim) = record.mirror().and_then(|mirror| mirror.held_by.clone()) else { return Ok(()) };
        if goal.independent || self.replacement(&claim).await? == Replacement::Withdrawn {
            let release =
                |record: &mut Record| record.mirror_mut().into_iter().for_each(|mirror| mirror.held_by = None);
            return self.change(record, release).await;
        }
        let problem = format!(
            "it stays at the point in time to which claim {} was promoted; promote it too, or set independent",
            claim.name
        );
        Err(ModelError::wrong_use(record.id(), problem).into())
    }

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
            Notice::warning(about_claim(claim.reference.clone()), "Replaced", refusal)
                .post(self.tenants.client())
                .await;
        }
        Ok(())
    }

    async fn hold_companions(&self, record: &Record, own: &Claim) -> Result<()> {
        let name = ClaimName::from(own.reference.clone());
        let hold = |other: &mut Record| {
            let was_with_it = other.passes().round().is_some_and(|round| round.mirrors.contains(record.id()));
            if let Some(mirror) = other.mirror_mut().filter(|_| was_with_it) {
                mirror.held_by.get_or_insert_with(|| name.clone());
            }
        };
        for id in record.passes().round().into_iter().flat_map(|round| &round.mirrors).filter(|id| *id != record.id()) {
            match self.store.amend(id, &hold).await {
                Ok(_) | Err(ApiError::Gone(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    async fn close(&self, record: &mut Record, last: Pass) -> Result<bool> {
        let order = |record: &mut Record| {
            // A former source that has followed its replacement is no longer the stale copy.
            if record.passes().is_synced() {
                record.edit_volume(|volume| volume.replaced_by.clear());
            }
            record.order(last);
            record.intake_mut().into_iter().for_each(|intake| intake.rate = None);
        };
        self.change(record, order).await.map(|()| true)
    }
}

/// Whether the mirror's pass takes the last changes from this volume.
pub fn reads(mirror: &Record, source: &Record) -> bool {
    mirror.mirror().is_some()
        && mirror.pass().is_some_and(|pass| pass.role == Role::Fenced && pass.from.as_ref() == Some(source.id()))
}
