//! Takes a move's source away from its pods, and gives the claim a volume again: the source, or the copy.

use kube::{Client, ResourceExt};
use serde_json::json;

use super::journal::VolumeMove;
use crate::{
    admin::{
        error::Result, persistent_volume::withdraw, progress::ProgressObserver, wait::unless_there, workload::refuse,
    },
    kube::{claims::Claims, crds::journals::MoveStep, error::ApiError, persistent_volume::save_again},
    model::{id::VolumeId, record::Record},
    store::Store,
};

/// Keeps new pods from mounting the source. Pods that have it mounted are not stopped.
pub async fn fence(
    client: &Client,
    store: &dyn Store,
    observer: &dyn ProgressObserver,
    moving: &VolumeMove,
) -> Result<()> {
    observer.step(&moving.name(), "fencing it, and evicting its pods");
    let source =
        store.amend(&moving.journal.spec.source, &|source| source.edit_volume(|volume| volume.fenced = true)).await?;
    // The source may have become a mirror since the move was planned. Once fenced, it cannot.
    source.check_whole()?;
    // While the claim has no PersistentVolume, the scheduler holds new pods back.
    withdraw(client, &moving.original).await
}

/// Gives the source back to its pods. The copy stays, for a later run to compare with.
pub async fn unfence(
    client: &Client,
    store: &dyn Store,
    observer: &dyn ProgressObserver,
    moving: &mut VolumeMove,
) -> Result<()> {
    observer.step(&moving.name(), "giving the source back to its pods");
    moving.update_journal(client, json!({"step": MoveStep::Unfence})).await?;
    let (source, copy) = (moving.journal.spec.source.clone(), &moving.journal.spec.copy);
    // The pass is cancelled first, so that one which reads while pods write can never count as the last changes.
    let cancel_pass = |copy: &mut Record| {
        if let Some(intake) = copy.intake_mut() {
            intake.pass = None;
        }
    };
    amend_if_there(store, copy, &cancel_pass).await?;
    match store.amend(&source, &|source| source.edit_volume(|volume| volume.fenced = false)).await {
        // The source's node has been retired.
        Err(ApiError::Gone(_)) => {}
        source => {
            let source = source?;
            withdraw(client, &moving.original).await?;
            put_back(client, moving, &source).await?;
        }
    }
    moving.update_journal(client, json!({"step": MoveStep::Copy, "fencedAt": null})).await
}

/// Saves the claim's PersistentVolume again, naming the volume of `record`.
pub async fn put_back(client: &Client, moving: &VolumeMove, record: &Record) -> Result<()> {
    unless_there(save_again(client, &moving.original, record).await)?;
    match Claims::new(client.clone()).handle_of(&moving.original.name_any()).await? {
        Some(other) if other != record.id().to_string() => {
            Err(refuse(&moving.name(), format!("someone has made a PersistentVolume for it that names {other}")))
        }
        _ => Ok(()),
    }
}

pub async fn amend_if_there(
    store: &dyn Store,
    id: &VolumeId,
    change: &(dyn for<'a> Fn(&'a mut Record) + Sync),
) -> Result<()> {
    match store.amend(id, change).await {
        Ok(_) | Err(ApiError::Gone(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
