//! Deletes a finished move's source, but never the last volume that is whole.

use std::time::Duration;

use kube::Client;

use super::{fence::amend_if_there, journal::VolumeMove};
use crate::{
    admin::{error::Result, workload::refuse},
    kube::{
        crds::journals::MoveStep,
        events::{Notice, about_claim},
    },
    model::{id::VolumeId, intake::Role, record::desired::State},
    store::Store,
};

/// Dooms the source and ends the move. Does not wait for the storage to go, since the source's node may be down.
pub async fn remove_source(client: &Client, store: &dyn Store, moving: &VolumeMove, downtime: Duration) -> Result<()> {
    let spec = &moving.journal.spec;
    if is_lost(store, &spec.copy).await? {
        return Err(refuse(
            &moving.name(),
            "its copy has gone since it took over; run --abort, which keeps the source",
        ));
    }
    if !store.nodes().is_up(&spec.to) {
        let why = format!("node {} is not ready, so its source is kept; run the move again once it is", spec.to);
        return Err(refuse(&moving.name(), why));
    }
    amend_if_there(store, &spec.source, &|source| {
        if source.desired.state == State::Kept {
            source.doom();
        }
    })
    .await?;
    let (from, to, seconds) = (&spec.from, &spec.to, downtime.as_secs_f64());
    let message = format!("its volume has moved from node {from} to {to}, and was out of reach for {seconds:.1}s");
    Notice::normal(about_claim(moving.claim.clone()), "Moved", message).post(client).await;
    moving.delete_journal(client).await
}

/// Whether the source's node was lost after the last changes had been copied.
pub async fn has_only_its_copy(store: &dyn Store, moving: &VolumeMove) -> Result<bool> {
    let copy = store.find(&moving.journal.spec.copy).await?;
    let is_whole =
        copy.as_ref().and_then(|copy| copy.passes().finished()).is_some_and(|pass| pass.role == Role::Fenced);
    Ok(moving.step() == MoveStep::LastChanges && is_whole && is_lost(store, &moving.journal.spec.source).await?)
}

/// Whether the record is retired or gone. A record that has gone does not say whether it was deleted or its node
/// retired.
pub async fn is_lost(store: &dyn Store, id: &VolumeId) -> Result<bool> {
    Ok(store.find(id).await?.is_none_or(|record| record.desired.state == State::Retired))
}
