//! Takes the snapshots for planned copies, while the writes to their sources are frozen.

use std::{fs, path::Path, sync::Arc, time::Instant};

use super::rules::{Freezing, freezing};
use crate::{
    host::freeze::{self, Freeze, FreezeTarget},
    model::{capability::Content, error::ModelError, id::VolumeId},
    node::{
        error::Result,
        mounter::{ledger::Ledger, volume_mounts::any_mount_of},
        pools::{accounts::Reservation, pool::NamedPool},
    },
    storage::{
        copy::{CopyMethod, CopyRequest},
        stack::DeviceStack,
    },
    store::Store,
    work::tasks::blocking,
};

/// A copy that has its room and its mark, and is ready for its snapshot.
pub(super) struct Planned {
    pub pool: Arc<NamedPool>,
    pub request: CopyRequest,
    pub targets: Vec<FreezeTarget>,
    #[expect(dead_code, reason = "it keeps the room reserved until the snapshot is taken")]
    pub room: Reservation,
}

/// What to freeze for a snapshot of `source`, and whether some writes will get through all the same.
pub(super) async fn freeze_targets(
    ledger: &Arc<Ledger>,
    source: &VolumeId,
    content: Content,
    method: CopyMethod,
    grouped: bool,
) -> Result<(Vec<FreezeTarget>, bool)> {
    let mounted = any_mount_of(ledger, source).await?.filter(|_| !source.is_snapshot());
    let Freezing { filesystem, suspends_device, is_live } = freezing(mounted, content, method, grouped);
    let mut targets = Vec::from_iter(filesystem.map(FreezeTarget::Filesystem));
    if suspends_device {
        let source = source.clone();
        targets.extend(blocking(move || DeviceStack::find(&source)).await?.and_then(|stack| stack.suspend()));
    }
    Ok((targets, is_live))
}

/// Takes the snapshots, and fails if those of a group may not be from one instant.
///
/// Nothing can freeze a file pool's block volume. A mirror's group is still from one instant if at most one such volume
/// is written to while the snapshots are taken.
pub(super) async fn snapshot_planned(store: &dyn Store, notes: &Path, planned: Vec<Planned>) -> Result<()> {
    let is_unfrozen = |request: &&CopyRequest| request.live && request.label.identity.is_grouped();
    let mut unfrozen = Vec::new();
    for request in planned.iter().map(|copy| &copy.request).filter(is_unfrozen) {
        if store.find(request.label.id()).await?.is_none_or(|copy| copy.serves().is_none()) {
            let problem = "a file pool cannot keep the order of writes to a published block volume";
            return Err(ModelError::wrong_use(&request.source, problem).into());
        }
        unfrozen.push(request.source.clone());
    }
    let before = count_writes(&unfrozen).await?;
    freeze_and_snapshot(notes, planned).await?;
    let after = count_writes(&unfrozen).await?;
    let counts = unfrozen.iter().zip(before.iter().zip(&after));
    match counts.filter(|(_, (before, after))| before.is_none() || before != after).nth(1) {
        Some((source, _)) => {
            let problem = "it is one of several block volumes in a file pool that were written to while they were cut together; \
             move them to an LVM pool, or set independent on their MirrorRelationships";
            Err(ModelError::wrong_use(source, problem).into())
        }
        None => Ok(()),
    }
}

/// Freezes all targets, takes each snapshot, and thaws them again whatever the outcome.
async fn freeze_and_snapshot(notes: &Path, mut planned: Vec<Planned>) -> Result<()> {
    let targets: Vec<FreezeTarget> = planned.iter().flat_map(|copy| copy.targets.clone()).collect();
    let freeze = if targets.is_empty() { None } else { Some(Freeze::take(notes, targets).await?) };
    let deadline = freeze.as_ref().map(|freeze| freeze.deadline);
    let late = move || deadline.is_some_and(|deadline| Instant::now() >= deadline);
    let mut outcome = Ok(());
    for copy in &mut planned {
        copy.request.stop = copy.request.stop.clone().or_when(late);
        outcome = copy.pool.storage.snapshot(&copy.request).await;
        if outcome.is_err() {
            break;
        }
    }
    if let Some(freeze) = freeze {
        let thawed = freeze.release().await;
        outcome = outcome.and_then(|()| Ok(thawed?));
    }
    match planned.first() {
        Some(copy) if outcome.is_err() && late() => Err(ModelError::wrong_use(
            &copy.request.source,
            format!(
                "it cannot be copied in the {}s for which its writes may be held; stop its pod first, \
                 or keep a file pool on a filesystem with reflinks",
                freeze::LIMIT.as_secs()
            ),
        )
        .into()),
        _ => Ok(outcome?),
    }
}

/// How many writes and discards each volume's device has completed. `None` if one is in flight, or none are counted.
async fn count_writes(volumes: &[VolumeId]) -> Result<Vec<Option<u64>>> {
    let count = |stack: DeviceStack| {
        let directory = Path::new("/sys/class/block").join(stack.raw().path().file_name()?);
        let field = |file: &str, index: usize| -> Option<u64> {
            fs::read_to_string(directory.join(file)).ok()?.split_whitespace().nth(index)?.parse().ok()
        };
        let is_quiet = field("queue/iostats", 0)? == 1 && field("inflight", 1)? == 0;
        field("stat", 4)?.checked_add(field("stat", 11)?).filter(|_| is_quiet)
    };
    let volumes = volumes.to_vec();
    blocking(move || volumes.iter().map(|id| Ok(DeviceStack::find(id)?.and_then(count))).collect()).await
}
