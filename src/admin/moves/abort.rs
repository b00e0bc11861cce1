//! Gives up a move and deletes its copy, unless the copy may be the only whole volume.

use kube::{Client, ResourceExt};
use serde_json::json;

use super::{
    ending::{has_only_its_copy, is_lost},
    fence::{amend_if_there, unfence},
    journal::VolumeMove,
    plan::MoveGroup,
};
use crate::{
    admin::{error::Result, progress::ProgressObserver, workload::refuse},
    kube::{claims::Claims, crds::journals::MoveStep},
    model::record::{Record, desired::State},
    store::Store,
};

/// Aborts every move of the group, or none if one of them has gone too far. Returns a line on what has become of each
/// claim.
pub async fn abort(
    client: &Client,
    store: &dyn Store,
    observer: &dyn ProgressObserver,
    MoveGroup { mut moves, .. }: MoveGroup,
) -> Result<Vec<String>> {
    for moving in &moves {
        if moving.step() >= MoveStep::Switch && !is_lost(store, &moving.journal.spec.copy).await? {
            return Err(refuse(&moving.name(), "its copy is taking over already; run the move again to finish"));
        }
        if has_only_its_copy(store, moving).await? {
            return Err(refuse(
                &moving.name(),
                "its source is lost, and its copy is whole; run the move again to finish",
            ));
        }
    }
    let mut outcomes = Vec::new();
    for moving in &mut moves {
        let outcome = give_up(client, store, observer, moving).await?;
        moving.delete_journal(client).await?;
        outcomes.push(format!("Claim {} {outcome}.", moving.name()));
    }
    Ok(outcomes)
}

async fn give_up(
    client: &Client,
    store: &dyn Store,
    observer: &dyn ProgressObserver,
    moving: &mut VolumeMove,
) -> Result<String> {
    let (source, copy) = (moving.journal.spec.source.clone(), moving.journal.spec.copy.clone());
    let volume = Claims::new(client.clone()).handle_of(&moving.original.name_any()).await?;
    // Pods may have written to the copy, so only an administrator can say that the source will do.
    if moving.step() > MoveStep::Switch || moving.step() == MoveStep::Switch && volume.is_some() {
        amend_if_there(store, &source, &|source| source.edit_volume(|volume| volume.fenced = false)).await?;
        return Ok(format!("has lost its copy; its source {source} is kept, and `cistern orphans` shows it"));
    }
    if !matches!(moving.step(), MoveStep::Abort | MoveStep::Copy) {
        unfence(client, store, observer, moving).await?;
    }
    moving.update_journal(client, json!({"step": MoveStep::Abort})).await?;
    let doom = |copy: &mut Record| {
        if copy.desired.state != State::Retired {
            copy.doom();
            copy.desired.doomed_as_unused = true;
        }
    };
    amend_if_there(store, &copy, &doom).await?;
    Ok(if is_lost(store, &source).await? {
        "has lost its source, and its unfinished copy is being deleted; delete the claim too".into()
    } else {
        "stays where it was, and its copy is being deleted".into()
    })
}
