//! The watchdog, which deals with records whose agent does not answer. Every replica runs it.
//!
//! Local storage always waits for its node. Only work that has touched no storage is given up, and NFS work is handed
//! to another agent. Each write is conditional on the revision that was found stalled.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    error::{ControllerError, Result},
    provision::scheduling::NfsRota,
};
use crate::{
    model::{
        failure::Failure,
        id::RecordKey,
        record::{
            Record, Revision,
            desired::State,
            status::{Obstacle, Phase},
        },
    },
    store::Store,
    work::tasks::Tasks,
};

const INTERVAL: Duration = Duration::from_secs(5);
const STALLED_AFTER: Duration = Duration::from_secs(45);
/// For a local volume on a node that is up. On a busy node a volume waits its turn at the pool.
const LOCAL_STALLED_AFTER: Duration = Duration::from_mins(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rescue {
    /// Remove a Doomed record that has no storage.
    Remove,
    /// Fail a local volume that has no storage, so that the scheduler can try another node.
    Fail,
    /// Give NFS work to another agent.
    HandOver,
}

pub fn start(tasks: &Tasks, store: Arc<dyn Store>, nfs: NfsRota) {
    tasks.background(async move {
        let mut unchanged_since: HashMap<RecordKey, (Revision, Instant)> = HashMap::new();
        loop {
            tokio::time::sleep(INTERVAL).await;
            let mut earlier = std::mem::take(&mut unchanged_since);
            for record in store.cache().select(Record::needs_agent) {
                let same = earlier.remove(record.key()).filter(|(revision, _)| *revision == record.revision);
                let since = same.map_or_else(Instant::now, |(_, since)| since);
                unchanged_since.insert(record.key().clone(), (record.revision.clone(), since));
                // A record that waits behind others has not stalled while they get done.
                let moved_at = store.cache().progress_beside(&record).filter(|_| record.status.obstacle.is_none());
                let since = moved_at.map_or(since, |moved_at| moved_at.max(since));
                let is_node_up = store.nodes().is_up(&record.placement.node);
                if let Some(rescue) = decide(&record, is_node_up, since.elapsed())
                    && let Err(error) = carry_out(rescue, &*store, &nfs, &record).await
                    && !error.is_conflict()
                {
                    tracing::warn!(volume = %record.id(), "{error}");
                }
            }
        }
    });
}

/// Returns what to do about a record that needs its agent, or `None` to go on waiting.
fn decide(record: &Record, is_node_up: bool, unchanged_for: Duration) -> Option<Rescue> {
    // An agent that has begun the work and reports no obstacle gets all the time it needs: a large removal takes long,
    // and so does a wipe.
    let is_working =
        record.status.obstacle.as_ref().map_or(has_begun(record), |obstacle| *obstacle == Obstacle::Wiping);
    if is_node_up && (is_working || unchanged_for < STALLED_AFTER) {
        return None;
    }
    let has_storage = record.status.allocation.is_some();
    if record.desired.state == State::Doomed && !has_storage {
        Some(Rescue::Remove)
    } else if record.id().is_local() {
        let limit = if is_node_up { LOCAL_STALLED_AFTER } else { STALLED_AFTER };
        // After a restore of etcd, a leg that has data can be Pending again.
        let is_new = record.members().is_none_or(|members| members.epoch == 0);
        (is_new && !has_storage && unchanged_for >= limit).then_some(Rescue::Fail)
    } else {
        Some(Rescue::HandOver)
    }
}

async fn carry_out(rescue: Rescue, store: &dyn Store, nfs: &NfsRota, record: &Record) -> Result<()> {
    match rescue {
        Rescue::Remove => store.remove(record).await?,
        Rescue::Fail => {
            let error = ControllerError::NoNode(format!("the agent on node {} does not answer", record.placement.node));
            store.update(&record.with(|record| record.fail(&error))).await?;
        }
        Rescue::HandOver => hand_over(store, nfs, record).await?,
    }
    Ok(())
}

async fn hand_over(store: &dyn Store, nfs: &NfsRota, record: &Record) -> Result<()> {
    if nfs.agent(store.nodes())? == record.placement.node {
        nfs.advance();
    }
    let node = nfs.agent(store.nodes())?;
    if node != record.placement.node {
        let handed_over = record.with(|record| {
            record.status.obstacle = has_begun(record).then_some(Obstacle::HandedOver);
            record.placement.node.clone_from(&node);
        });
        store.update(&handed_over).await?;
        tracing::info!(volume = %record.id(), "handed from node {} to {node}", record.placement.node);
    }
    Ok(())
}

fn has_begun(record: &Record) -> bool {
    matches!(record.status.phase, Phase::Creating | Phase::Removing) || record.is_upload_due()
}

#[cfg(test)]
mod tests {
    use super::*;

    const UP: bool = true;
    const DOWN: bool = false;

    /// A Kept record in `phase`, which has storage unless it is Pending.
    fn record(phase: Phase, is_local: bool) -> Record {
        let nfs: Record = serde_json::from_str(include_str!("../../tests/formats/v1/nfs-record.json")).unwrap();
        let allocation = nfs.status.allocation.clone().filter(|_| phase != Phase::Pending);
        assert_eq!(allocation.is_none(), phase == Phase::Pending);
        let mut record = if is_local { Record::example() } else { nfs };
        record.desired.state = State::Kept;
        record.status.phase = phase;
        record.status.allocation = allocation;
        record.status.obstacle = None;
        record
    }

    fn after(seconds: u64, record: &Record, is_node_up: bool) -> Option<Rescue> {
        decide(record, is_node_up, Duration::from_secs(seconds))
    }

    #[test]
    fn local_storage_always_waits_for_its_node() {
        let creating = record(Phase::Creating, true);
        for record in [creating.with(Record::doom), creating] {
            assert_eq!([UP, DOWN].map(|node| after(9999, &record, node)), [None, None]);
        }
    }

    #[test]
    fn a_local_volume_without_storage_fails_sooner_if_its_node_is_down() {
        let pending = record(Phase::Pending, true);
        assert_eq!([44, 45].map(|seconds| after(seconds, &pending, DOWN)), [None, Some(Rescue::Fail)]);
        assert_eq!([299, 300].map(|seconds| after(seconds, &pending, UP)), [None, Some(Rescue::Fail)]);
    }

    #[test]
    fn a_doomed_record_without_storage_goes_without_its_agent() {
        for is_local in [true, false] {
            let doomed = record(Phase::Pending, is_local).with(Record::doom);
            assert_eq!(after(0, &doomed, DOWN), Some(Rescue::Remove));
            assert_eq!([44, 45].map(|seconds| after(seconds, &doomed, UP)), [None, Some(Rescue::Remove)]);
        }
    }

    #[test]
    fn nfs_work_is_handed_over_unless_a_live_agent_is_doing_it() {
        let working = record(Phase::Creating, false);
        assert_eq!([UP, DOWN].map(|node| after(9999, &working, node)), [None, Some(Rescue::HandOver)]);
        let stuck = working.with(|record| record.status.obstacle = Some(Obstacle::HandedOver));
        for record in [stuck, record(Phase::Pending, false)] {
            assert_eq!([44, 45].map(|seconds| after(seconds, &record, UP)), [None, Some(Rescue::HandOver)]);
        }
    }

    #[test]
    fn a_volume_waits_for_a_wipe_for_as_long_as_its_node_is_up() {
        let waiting = record(Phase::Pending, true).with(|record| record.status.obstacle = Some(Obstacle::Wiping));
        assert_eq!([UP, DOWN].map(|node| after(99_999, &waiting, node)), [None, Some(Rescue::Fail)]);
    }
}
