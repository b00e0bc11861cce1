//! Carries out a `Move`, together with those of its companions, or gives them up.

use super::{
    abort::{abort, check_abortable},
    destination::Destination,
    ending::is_lost,
    mover::Mover,
    plan::{MoveGroup, plan_move, under_way},
    volume_move::{Pace, VolumeMove},
};
use crate::{
    controller::{
        error::{ControllerError, Result},
        operations::{context::Context, journal::Journal, workload::within_budgets},
    },
    kube::crds::operations::{Move, MoveStep, Operation, Phase},
    model::failure::Failure,
};

pub async fn run(cx: &Context, journal: Journal<Move>) -> Result<()> {
    let own = VolumeMove::of(journal)?;
    let (name, spec, pace) = (own.name(), own.journal.spec.clone(), Pace::of(&own.journal.spec));
    // Nobody will come back for the copy of a claim that has been deleted.
    let is_abandoned = spec.step == MoveStep::Copy && is_lost(cx.store(), &spec.source).await?;
    let is_resting = |moving: &VolumeMove| moving.journal.phase() == Phase::Stopped;
    if is_resting(&own) && !is_abandoned {
        return Ok(());
    }
    let superseded = || ControllerError::Superseded(format!("the move of claim {name}"));
    let claims: Vec<_> = under_way(&cx.client, cx.store(), &name).await?.claims().collect();
    let locks: Option<Vec<_>> = claims.iter().map(|claim| cx.claims.try_acquire(&claim.to_string())).collect();
    let _locks = locks.ok_or_else(superseded)?;
    // A companion's run may have taken steps until just now.
    let mut group = under_way(&cx.client, cx.store(), &name).await?;
    if !group.claims().eq(claims) || group.moves.iter().all(is_resting) && !is_abandoned {
        return Err(superseded());
    }

    let is_given_up = |moving: &VolumeMove| moving.journal.is_cancelled() || moving.step() == MoveStep::Abort;
    if is_abandoned || group.moves.iter().any(is_given_up) {
        let phase =
            if group.moves.iter().any(|it| it.journal.is_cancelled()) { Phase::Cancelled } else { Phase::Failed };
        match check_abortable(cx.store(), &group).await {
            Ok(()) => return Box::pin(abort(cx, &mut group.moves, phase, None)).await,
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => {}
        }
    }
    let mover = Mover::new(cx, &pace);
    if group.moves.iter().all(|moving| moving.step() == MoveStep::Copy) {
        // The command may have been killed before it made every Move, and the pods may have got more claims since.
        let destination = Destination { node: Some(spec.to), pool: None };
        let plan = || plan_move(&cx.client, cx.store(), &name, &destination);
        match Box::pin(within_budgets(pace.timeout, &own.journal, plan)).await {
            Ok(Some(MoveGroup { moves, .. })) if moves.len() == group.moves.len() => {}
            Ok(Some(mut planned)) => {
                planned.submit(&pace).await?;
                return Err(superseded());
            }
            Ok(None) => return Ok(()),
            Err(error) => return Box::pin(mover.retreat(&mut group.moves, error)).await,
        }
    }
    Box::pin(mover.carry_out(&mut group.moves)).await
}
