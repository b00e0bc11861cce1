//! DeleteVolume, and the deletion of any record: doom the record, and wait for it to go.

use super::watch::{Watch, waiting_for_agent};
use crate::{
    controller::error::Result,
    kube::error::ApiError,
    model::{
        error::ModelError,
        handle::Handle,
        id::VolumeId,
        record::{Record, desired::State},
    },
    store::Store,
};

/// Deletes a volume, or one claim's grant of it. A handle that Cistern did not make names nothing, and succeeds.
pub async fn delete_volume(store: &dyn Store, volume: &str) -> Result<()> {
    match Handle::parse(volume) {
        Handle::Granted { volume, claim_uid } => let_go(store, &volume, Some(&claim_uid)).await,
        Handle::Own(id) if !id.is_snapshot() => delete_record(store, &id).await,
        _ => Ok(()),
    }
}

pub(super) async fn delete_record(store: &dyn Store, id: &VolumeId) -> Result<()> {
    let_go(store, id, None).await
}

/// Releases the volume for the claim with the UID `claim`, or else for its owner. If no other claim has the volume,
/// dooms it and waits for it to go.
async fn let_go(store: &dyn Store, id: &VolumeId, claim: Option<&str>) -> Result<()> {
    let mut watch = Watch::start(store, id.key());
    let mut doomed = false;
    // Each change only says "look again": the watch may lag, and the answer must rest on a live read.
    while let Some(record) = store.find(id).await?.filter(|record| record.desired.state != State::Retired) {
        if record.desired.state == State::Doomed {
            if record.status.obstacle.is_some() {
                return Err(waiting_for_agent(&record));
            }
            check_agent_can_answer(store, &record)?;
        } else if doomed {
            return Err(ModelError::in_use(
                id,
                record.status.obstacle.map_or_else(|| "its record was set back to Kept".into(), String::from),
            )
            .into());
        } else {
            let without = record.with(|record| record.let_go(claim));
            if without.is_doomed() {
                check_not_published_elsewhere(store, &record)?;
            }
            match store.update(&without).await {
                Err(ApiError::Conflict(_)) => continue,
                Ok(_) if !without.is_doomed() => return Ok(()),
                outcome => drop(outcome?),
            }
        }
        doomed = true;
        watch.next(&record).await?;
    }
    Ok(())
}

/// Fails if the storage is on a node that is down. Waiting would tie up the external provisioner's workers, which all
/// nodes share.
fn check_agent_can_answer(store: &dyn Store, record: &Record) -> Result<()> {
    let node = &record.placement.node;
    let needs_its_node = record.id().is_local() && record.status.allocation.is_some();
    if needs_its_node && !store.nodes().is_up(node) {
        return Err(ModelError::Waiting(format!(
            "node {node} to return; if it never will, run `cistern retire-node {node}`"
        ))
        .into());
    }
    Ok(())
}

/// Fails if a node reports the volume as mounted by a pod. A node that is not ready still counts: its pods may be
/// running.
///
/// The record's own node is skipped, since its agent knows better than its last report. That does not hold for a share,
/// of which the agent sees only the server, nor for other claims' mounts.
fn check_not_published_elsewhere(store: &dyn Store, record: &Record) -> Result<()> {
    let (volume, nodes) = (record.id().to_string(), store.nodes().all());
    let judges_itself = |node: &str| {
        node == record.placement.node
            && !record.id().is_share()
            && record.volume().is_none_or(|volume| !volume.released)
    };
    match nodes.iter().find(|node| !judges_itself(&node.name) && node.report.published.contains(&volume)) {
        Some(node) => Err(ModelError::in_use(volume, format!("a pod on node {} has it", node.name)).into()),
        None => Ok(()),
    }
}
