//! Deletes a finished move's source, but never the last volume that is whole.

use std::time::Duration;

use super::volume_move::VolumeMove;
use crate::{
    controller::{
        error::Result,
        operations::{context::Context, workload::refuse},
    },
    kube::{
        crds::operations::{MoveSpec, MoveStep},
        events::{Notice, about_claim},
    },
    model::{id::VolumeId, intake::Role, record::desired::State},
    store::Store,
};

/// Dooms the source. Does not wait for the storage to go, since the source's node may be down.
pub async fn remove_source(cx: &Context, moving: &VolumeMove, downtime: Duration) -> Result<()> {
    let (store, spec) = (cx.store(), &moving.journal.spec);
    if is_lost(store, &spec.copy).await? {
        return Err(refuse(
            &moving.name(),
            "its copy has gone since it took over; run --abort, which keeps the source",
        ));
    }
    if !store.nodes().is_up(&spec.to) {
        let why = format!("node {} is not ready, so its source is kept until it is", spec.to);
        return Err(refuse(&moving.name(), why));
    }
    store
        .amend_if_there(&spec.source, &|source| {
            if source.desired.state == State::Kept {
                source.doom();
            }
        })
        .await?;
    let (from, to, seconds) = (&spec.from, &spec.to, downtime.as_secs_f64());
    let message = format!("its volume has moved from node {from} to {to}, and was out of reach for {seconds:.1}s");
    Notice::normal(about_claim(moving.claim.clone()), "Moved", message).post(&cx.client).await;
    Ok(())
}

/// Whether the source's node was lost after the last changes had been copied.
pub async fn has_only_its_copy(store: &dyn Store, moving: &VolumeMove) -> Result<bool> {
    let copy = store.find(&moving.journal.spec.copy).await?;
    let is_whole =
        copy.as_ref().and_then(|copy| copy.passes().finished()).is_some_and(|pass| pass.role == Role::Fenced);
    Ok(moving.step() == MoveStep::LastChanges && is_whole && is_out_of_reach(store, &moving.journal.spec).await?)
}

/// Whether the source has gone, or its node is not ready.
pub async fn is_out_of_reach(store: &dyn Store, spec: &MoveSpec) -> Result<bool> {
    Ok(store.nodes().is_lost(&spec.from) || is_lost(store, &spec.source).await?)
}

/// Whether the record is retired or gone. A record that has gone does not say whether it was deleted or its node
/// retired.
pub async fn is_lost(store: &dyn Store, id: &VolumeId) -> Result<bool> {
    Ok(store.find(id).await?.is_none_or(|record| record.desired.state == State::Retired))
}
