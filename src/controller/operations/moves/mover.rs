//! Takes a move group through its steps. All of the group's volumes are copied before any is switched, and a failure
//! before the switch gives the sources back to their pods.

use std::{slice, time::Duration};

use serde_json::json;

use super::{
    abort::abort,
    companions::check_pods,
    ending::{has_only_its_copy, is_out_of_reach, remove_source},
    fence::{fence, unfence},
    passes::Copier,
    volume_move::{Pace, VolumeMove},
};
use crate::{
    controller::{
        error::{ControllerError, Result},
        operations::{
            context::Context,
            persistent_volume::put_back,
            workload::{Stopping, refuse, stop_pods, stop_server, volume_of, within_budgets},
        },
    },
    kube::{
        api::handle_of,
        crds::operations::{Move, MoveStep, Phase},
    },
    model::failure::Failure,
    work::clock,
};

pub struct Mover<'a> {
    cx: &'a Context,
    copier: Copier<'a>,
}

impl<'a> Mover<'a> {
    pub fn new(cx: &'a Context, pace: &Pace) -> Self {
        Self { cx, copier: Copier { store: cx.store(), rate: pace.bandwidth, stall_timeout: pace.timeout } }
    }

    /// Runs or resumes the moves.
    pub async fn carry_out(&self, moves: &mut [VolumeMove]) -> Result<()> {
        for moving in moves.iter_mut().filter(|moving| moving.step() == MoveStep::Unfence) {
            unfence(self.cx, moving).await?;
        }
        match Box::pin(self.copy_all(moves)).await {
            Ok(()) => Box::pin(self.take_over(moves)).await,
            Err(error) => Box::pin(self.retreat(moves, error)).await,
        }
    }

    /// After a failed copy, finishes the moves that cannot be undone and stops the rest. One claim's failure does not
    /// hold up the others. Returns `error` if the moves are to be tried again as they are.
    pub async fn retreat(&self, moves: &mut [VolumeMove], error: ControllerError) -> Result<()> {
        if error.is_transient() && !matches!(error, ControllerError::Model(_)) {
            return Err(error);
        }
        // A pod needs all its volumes on one node, so once one has gone over, the rest must follow.
        let may_go_back = moves.iter().all(|moving| moving.step() < MoveStep::Switch);
        let (mut outcome, mut is_open) = (Ok(()), false);
        for moving in moves {
            if moving.step() >= MoveStep::Switch || has_only_its_copy(self.cx.store(), moving).await? {
                outcome = outcome.and(self.take_over(slice::from_mut(moving)).await);
            } else if is_out_of_reach(self.cx.store(), &moving.journal.spec).await? {
                outcome = outcome.and(abort(self.cx, slice::from_mut(moving), Phase::Failed, Some(&error)).await);
            } else if may_go_back {
                outcome = outcome.and(self.stop(moving, &error).await);
            } else {
                is_open = true;
            }
        }
        if is_open { Err(error) } else { outcome }
    }

    async fn stop(&self, moving: &mut VolumeMove, cause: &ControllerError) -> Result<()> {
        if moving.step() > MoveStep::Copy {
            unfence(self.cx, moving).await?;
        }
        let message = format!("the move has stopped, and can be run again, or given up with `move --abort`: {cause}");
        moving.journal.end(Phase::Stopped, message).await
    }

    /// Switches each claim to its copy, and deletes the sources. One claim's failure does not stop the others.
    async fn take_over(&self, moves: &mut [VolumeMove]) -> Result<()> {
        for moving in moves.iter_mut().filter(|moving| moving.step() == MoveStep::LastChanges) {
            moving.set_step(MoveStep::Switch).await?;
        }
        let mut outcome = Ok(());
        for moving in moves.iter_mut().filter(|moving| moving.step() == MoveStep::Switch) {
            outcome = outcome.and(Box::pin(self.switch(moving)).await);
        }
        let fenced_at = moves.iter().filter_map(|moving| moving.journal.spec.fenced_at).min();
        let downtime = Duration::from_millis(fenced_at.map_or(0, |time| clock::now_in_millis().abs_diff(time)));
        let claims: Vec<String> = moves.iter().map(|moving| moving.claim.to_string()).collect();
        let (claims, seconds) = (claims.join(", "), downtime.as_secs_f64());
        let message = format!("Moved {claims}. Downtime: {seconds:.1}s, until pods could start again.");
        for moving in moves.iter().filter(|moving| moving.step() == MoveStep::RemoveSource) {
            outcome = match remove_source(self.cx, moving, downtime).await {
                Ok(()) => outcome.and(moving.journal.end(Phase::Succeeded, &message).await),
                failed => outcome.and(failed),
            };
        }
        outcome
    }

    /// Brings every move to the point where its source is fenced, its pods have stopped and its copy is whole.
    async fn copy_all(&self, moves: &mut [VolumeMove]) -> Result<()> {
        let client = &self.cx.client;
        for moving in moves.iter().filter(|moving| moving.step() == MoveStep::Copy) {
            Box::pin(self.copier.copy_bulk(moving)).await?;
        }
        if let Some(first) = moves.first().filter(|_| moves.iter().all(|moving| moving.step() == MoveStep::Copy)) {
            // The pods were checked when the move was planned, but the copy may have taken hours.
            within_budgets(self.copier.stall_timeout, &first.journal, || check_pods(client, moves)).await?;
            for moving in &*moves {
                moving.journal.check_not_cancelled().await?;
            }
        }
        for moving in moves.iter_mut().filter(|moving| moving.step() == MoveStep::Copy) {
            let now = volume_of(client, &moving.name()).await?;
            if handle_of(&now) != Some(&moving.journal.spec.source.to_string()) {
                return Err(refuse(&moving.name(), "it has another volume than when the move began; run --abort"));
            }
            let begin_fence = |Move { spec, .. }: &mut Move| {
                (spec.step, spec.fenced_at) = (MoveStep::Fence, Some(clock::now_in_millis()));
                spec.original = json!(now).to_string();
            };
            moving.journal.advance(begin_fence).await?;
            moving.original = now;
        }
        for moving in moves.iter().filter(|moving| moving.step() == MoveStep::Fence) {
            fence(self.cx, moving).await?;
        }
        for moving in moves.iter_mut().filter(|moving| moving.step() == MoveStep::Fence) {
            Box::pin(stop_pods(client, &moving.claim, Stopping::All, &moving.journal)).await?;
            Box::pin(stop_server(self.cx, &moving.journal.spec.source, &moving.journal)).await?;
            moving.set_step(MoveStep::LastChanges).await?;
        }
        for moving in moves.iter().filter(|moving| moving.step() == MoveStep::LastChanges) {
            Box::pin(self.copier.copy_last_changes(moving)).await?;
        }
        Ok(())
    }

    async fn switch(&self, moving: &mut VolumeMove) -> Result<()> {
        moving.say("switching to the copy").await?;
        let copy = self.copier.close_copy(moving).await?;
        put_back(&self.cx.client, &moving.original, &copy).await?;
        moving.set_step(MoveStep::RemoveSource).await
    }
}
