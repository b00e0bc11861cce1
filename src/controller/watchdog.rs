//! Looks after records whose agent is not answering.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    error::{ControllerError, Result},
    provision::Provisioner,
};
use crate::{
    kube::error::ApiError,
    model::{
        id::RecordKey,
        record::{
            Record, Revision,
            desired::State,
            status::{Obstacle, Phase},
        },
    },
    work::tasks::Tasks,
};

const ROUND: Duration = Duration::from_secs(5);
const STALLED_AFTER: Duration = Duration::from_secs(45);
/// Longer, since on a busy node a volume waits its turn at the pool.
const LOCAL_STALLED_AFTER: Duration = Duration::from_mins(5);

pub fn start_watchdog(provisioner: &Arc<Provisioner>, tasks: &Tasks) {
    let provisioner = provisioner.clone();
    tasks.background(async move {
        let mut unchanged_since: HashMap<RecordKey, (Revision, Instant)> = HashMap::new();
        loop {
            tokio::time::sleep(ROUND).await;
            let mut earlier = std::mem::take(&mut unchanged_since);
            for record in provisioner.store.cache().select(Record::needs_agent) {
                let same = earlier.remove(record.key()).filter(|(revision, _)| *revision == record.revision);
                let since = same.map_or_else(Instant::now, |(_, since)| since);
                unchanged_since.insert(record.key().clone(), (record.revision.clone(), since));
                let is_up = provisioner.store.nodes().is_up(&record.placement.node);
                if is_abandoned(&record, is_up, since.elapsed()) {
                    match rescue(&provisioner, &record, is_up, since.elapsed()).await {
                        Ok(()) | Err(ControllerError::Api(ApiError::Conflict(_))) => {}
                        Err(error) => tracing::warn!(volume = %record.id(), "{error}"),
                    }
                }
            }
        }
    });
}

/// Local storage waits for its node. Everything else can go on without it.
async fn rescue(provisioner: &Provisioner, record: &Record, is_up: bool, unchanged_for: Duration) -> Result<()> {
    if record.desired.state == State::Doomed && record.status.allocation.is_none() {
        return provisioner.store.remove(record).await.map_err(ControllerError::from);
    }
    if record.id().is_local() {
        let limit = if is_up { LOCAL_STALLED_AFTER } else { STALLED_AFTER };
        if record.status.allocation.is_none() && unchanged_for >= limit {
            let error = ControllerError::NoNode(format!("the agent on node {} does not answer", record.placement.node));
            provisioner.store.update(&record.with(|record| record.fail(&error))).await?;
        }
        return Ok(());
    }
    if provisioner.nfs.agent(&*provisioner.store)? == record.placement.node {
        provisioner.nfs.advance();
    }
    let node = provisioner.nfs.agent(&*provisioner.store)?;
    if node != record.placement.node {
        let obstacle = is_taken_up(record).then_some(Obstacle::HandedOver);
        provisioner
            .store
            .update(&record.with(|record| (record.placement.node, record.status.obstacle) = (node.clone(), obstacle)))
            .await?;
        tracing::info!(volume = %record.id(), "handed from node {} to {node}", record.placement.node);
    }
    Ok(())
}

/// An agent that has taken up the work and reports no obstacle is left to it: a large removal takes long.
fn is_abandoned(record: &Record, is_up: bool, unchanged_for: Duration) -> bool {
    let working = is_taken_up(record) && record.status.obstacle.is_none();
    !is_up || !working && unchanged_for >= STALLED_AFTER
}

fn is_taken_up(record: &Record) -> bool {
    matches!(record.status.phase, Phase::Creating | Phase::Removing)
}
