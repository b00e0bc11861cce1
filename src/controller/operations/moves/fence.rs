//! Takes a move's source away from its pods, or gives it back.

use super::volume_move::VolumeMove;
use crate::{
    controller::{
        error::Result,
        operations::{
            context::Context,
            persistent_volume::{put_back, withdraw},
        },
    },
    kube::{crds::operations::MoveStep, error::ApiError},
    model::{error::ModelError, intake::Role, record::Record},
};

/// Fails for a volume that cannot be moved as it is now.
pub fn check_movable(source: &Record) -> Result<(), ModelError> {
    source.check_managed("moved")?;
    let problem = match source.mirror() {
        _ if !source.grants().is_empty() => "claims of other namespaces have it; clone it instead",
        None => return source.check_whole(),
        Some(_) if !source.passes().is_synced() => "it is a mirror that has not had a whole transfer yet",
        Some(_) if !source.passes().has_role(Role::Interim) => "it is a mirror that is being promoted",
        Some(_) => return Ok(()),
    };
    Err(ModelError::wrong_use(source.id(), problem))
}

/// Keeps new pods from mounting the source, and new transfers from a mirror. Pods that have it mounted are not stopped.
pub async fn fence(cx: &Context, moving: &VolumeMove) -> Result<()> {
    moving.say("fencing it, and evicting its pods").await?;
    let fence = |source: &mut Record| source.edit_volume(|volume| volume.fenced = true);
    // The source may have changed since the move was planned. Once fenced, it cannot.
    check_movable(&cx.store().amend(&moving.journal.spec.source, &fence).await?)?;
    // While the claim has no PersistentVolume, the scheduler holds new pods back.
    withdraw(&cx.client, &moving.original).await
}

/// Gives the source back to its pods. The copy stays, for a later run to compare with.
pub async fn unfence(cx: &Context, moving: &mut VolumeMove) -> Result<()> {
    moving.say("giving the source back to its pods").await?;
    moving.set_step(MoveStep::Unfence).await?;
    let (store, source, copy) = (cx.store(), &moving.journal.spec.source, &moving.journal.spec.copy);
    // The pass is cancelled first, so that one which reads while pods write can never count as the last changes.
    let cancel_pass = |copy: &mut Record| {
        if let Some(intake) = copy.intake_mut() {
            intake.pass = None;
        }
    };
    store.amend_if_there(copy, &cancel_pass).await?;
    match store.amend(source, &|source| source.edit_volume(|volume| volume.fenced = false)).await {
        // The source's node has been retired.
        Err(ApiError::Gone(_)) => {}
        source => {
            let source = source?;
            withdraw(&cx.client, &moving.original).await?;
            put_back(&cx.client, &moving.original, &source).await?;
        }
    }
    moving.journal.advance(|object| (object.spec.step, object.spec.fenced_at) = (MoveStep::Copy, None)).await
}
