//! Gives up a move and deletes its copy, unless the copy may be the only whole volume.

use kube::ResourceExt;

use super::{
    ending::{has_only_its_copy, is_lost},
    fence::unfence,
    plan::MoveGroup,
    volume_move::VolumeMove,
};
use crate::{
    controller::{
        error::{ControllerError, Result},
        operations::{context::Context, workload::refuse},
    },
    kube::{
        claims::Claims,
        crds::operations::{MoveStep, Phase},
        events::{Notice, about_claim},
    },
    model::record::{Record, desired::State},
    store::Store,
};

/// Fails if one of the group's moves has gone too far to be given up.
pub async fn check_abortable(store: &dyn Store, group: &MoveGroup) -> Result<()> {
    for moving in &group.moves {
        if moving.step() >= MoveStep::Switch && !is_lost(store, &moving.journal.spec.copy).await? {
            return Err(refuse(&moving.name(), "its copy is taking over already, and the move goes on"));
        }
        if has_only_its_copy(store, moving).await? {
            return Err(refuse(&moving.name(), "its source is lost, and its copy is whole, so the move goes on"));
        }
    }
    Ok(())
}

/// Ends the moves in `phase`. `cause` is why, unless they were cancelled.
pub(super) async fn abort(
    cx: &Context,
    moves: &mut [VolumeMove],
    phase: Phase,
    cause: Option<&ControllerError>,
) -> Result<()> {
    for moving in moves {
        let cause = cause.map(|cause| format!(" The move failed: {cause}")).unwrap_or_default();
        let message = format!("Claim {} {}.{cause}", moving.name(), give_up(cx, moving).await?);
        Notice::warning(about_claim(moving.claim.clone()), "NotMoved", &message).post(&cx.client).await;
        moving.journal.end(phase, message).await?;
    }
    Ok(())
}

async fn give_up(cx: &Context, moving: &mut VolumeMove) -> Result<String> {
    let (store, source, copy) = (cx.store(), moving.journal.spec.source.clone(), moving.journal.spec.copy.clone());
    let volume = Claims::new(cx.client.clone()).handle_of(&moving.original.name_any()).await?;
    // Pods may have written to the copy, so only an administrator can say that the source will do.
    if moving.step() > MoveStep::Switch || moving.step() == MoveStep::Switch && volume.is_some() {
        store.amend_if_there(&source, &|source| source.edit_volume(|volume| volume.fenced = false)).await?;
        return Ok(format!("has lost its copy; its source {source} is kept, and `cistern orphans` shows it"));
    }
    if !matches!(moving.step(), MoveStep::Abort | MoveStep::Copy) {
        unfence(cx, moving).await?;
    }
    moving.set_step(MoveStep::Abort).await?;
    let doom = |copy: &mut Record| {
        if copy.desired.state != State::Retired {
            copy.doom();
            copy.desired.doomed_as_unused = true;
        }
    };
    store.amend_if_there(&copy, &doom).await?;
    Ok(if is_lost(store, &source).await? {
        "has lost its source, and its unfinished copy is being deleted; delete the claim too".into()
    } else {
        "stays where it was, and its copy is being deleted".into()
    })
}
