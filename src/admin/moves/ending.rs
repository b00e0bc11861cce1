//! How a move ends: one of its two volumes is deleted, but never the last one that is whole.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::json;

use super::{FINALIZER, Leg, Mover, plan::Party};
use crate::{
    admin::{error::Result, workload::refuse},
    kube::{
        api::{delete_exactly, set_finalizer},
        claims::Claims,
        crds::journals::MoveStep,
        events::{Notice, about_claim},
    },
    model::{
        id::VolumeId,
        intake::Role,
        record::{Record, desired::State},
    },
};

impl Mover {
    /// The record alone sees to the rest, even if the source's node is down.
    pub(super) async fn remove_source(&self, leg: &Leg, downtime: Duration) -> Result<()> {
        let spec = &leg.journal.spec;
        if self.is_lost(&spec.copy).await? {
            return Err(refuse(
                &leg.name(),
                "its copy has gone since it took over; run --abort, which keeps the source",
            ));
        }
        if !self.store.nodes().is_up(&spec.to) {
            let why = format!("node {} is not ready, so its source is kept; run the move again once it is", spec.to);
            return Err(refuse(&leg.name(), why));
        }
        self.amend_if_there(&spec.source, &|source| {
            if source.desired.state == State::Kept {
                source.doom();
            }
        })
        .await?;
        let (from, to, seconds) = (&spec.from, &spec.to, downtime.as_secs_f64());
        let message = format!("its volume has moved from node {from} to {to}, and was out of reach for {seconds:.1}s");
        Notice::normal(about_claim(leg.claim.clone()), "Moved", message).post(&self.client).await;
        self.drop_journal(leg).await
    }

    /// Gives a line for each claim, on what has become of it.
    pub async fn abort(&self, Party { mut legs, .. }: Party) -> Result<Vec<String>> {
        for leg in &legs {
            if leg.step() >= MoveStep::Switch && !self.is_lost(&leg.journal.spec.copy).await? {
                return Err(refuse(&leg.name(), "its copy is taking over already; run the move again to finish"));
            }
            if self.has_only_its_copy(leg).await? {
                return Err(refuse(
                    &leg.name(),
                    "its source is lost, and its copy is whole; run the move again to finish",
                ));
            }
        }
        let mut outcomes = Vec::new();
        for leg in &mut legs {
            let outcome = self.give_up(leg).await?;
            self.drop_journal(leg).await?;
            outcomes.push(format!("Claim {} {outcome}.", leg.name()));
        }
        Ok(outcomes)
    }

    async fn give_up(&self, leg: &mut Leg) -> Result<String> {
        let (source, copy) = (leg.journal.spec.source.clone(), leg.journal.spec.copy.clone());
        let volume = Claims::new(self.client.clone()).handle_of(&leg.original.name_any()).await?;
        // Pods may have written to the copy, so only an administrator can say that the source will do.
        if leg.step() > MoveStep::Switch || leg.step() == MoveStep::Switch && volume.is_some() {
            self.amend_if_there(&source, &|source| source.edit_volume(|volume| volume.fenced = false)).await?;
            return Ok(format!("has lost its copy; its source {source} is kept, and `cistern orphans` shows it"));
        }
        if !matches!(leg.step(), MoveStep::Abort | MoveStep::Copy) {
            self.unfence(leg).await?;
        }
        self.note(leg, json!({"step": MoveStep::Abort})).await?;
        let doom = |copy: &mut Record| {
            if copy.desired.state != State::Retired {
                copy.doom();
                copy.desired.doomed_as_unused = true;
            }
        };
        self.amend_if_there(&copy, &doom).await?;
        Ok(if self.is_lost(&source).await? {
            "has lost its source, and its unfinished copy is being deleted; delete the claim too".into()
        } else {
            "stays where it was, and its copy is being deleted".into()
        })
    }

    /// Its source's node was lost after the last changes had been copied.
    pub(super) async fn has_only_its_copy(&self, leg: &Leg) -> Result<bool> {
        let copy = self.store.find(&leg.journal.spec.copy).await?;
        let is_whole =
            copy.as_ref().and_then(|copy| copy.passes().finished()).is_some_and(|pass| pass.role == Role::Fenced);
        Ok(leg.step() == MoveStep::LastChanges && is_whole && self.is_lost(&leg.journal.spec.source).await?)
    }

    /// A record that has gone does not say whether it was deleted or its node retired.
    async fn is_lost(&self, id: &VolumeId) -> Result<bool> {
        Ok(self.store.find(id).await?.is_none_or(|record| record.desired.state == State::Retired))
    }

    async fn drop_journal(&self, leg: &Leg) -> Result<()> {
        set_finalizer("the journal", &self.journals(), &leg.journal, FINALIZER, false).await?;
        Ok(delete_exactly("the journal", &self.journals(), &leg.journal, None).await?)
    }
}
