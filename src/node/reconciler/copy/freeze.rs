//! Takes the snapshots for planned copies, while the writes to their sources are frozen.

use std::{
    collections::HashMap,
    fs,
    path::Path,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use super::rules::{Freezing, Holding, freezing};
use crate::{
    host::freeze::{self, Freeze, FreezeTarget},
    model::{error::ModelError, id::VolumeId, record::Record, size::Bytes},
    node::{
        error::{NodeError, Result},
        mounter::{ledger::Ledger, volume_mounts::any_mount_of},
        pools::{accounts::Reservation, admission::admit, pool::NamedPool},
    },
    storage::{
        copy::{CopyMethod, CopyRequest},
        error::StorageError,
        replica::leg::LocalLeg,
        stack::DeviceStack,
    },
    store::Store,
    work::tasks::{blocking, locked},
};

/// A copy that has its room and its mark, and is ready for its snapshot.
pub(super) struct Planned {
    pub pool: Arc<NamedPool>,
    pub request: CopyRequest,
    pub targets: Vec<FreezeTarget>,
    pub room: Reservation,
    /// The pool has room for what the source holds now, and not for all that it may hold by the time of the snapshot.
    pub may_overdraw: bool,
}

/// How long a source whose copy has run into the time limit is not frozen again.
const REST_AFTER_OVERRUN: Duration = Duration::from_hours(1);

/// The sources whose copies have run into the time limit although their rehearsals did not, and when.
#[derive(Default)]
pub(super) struct Overruns(Mutex<HashMap<VolumeId, Instant>>);

/// What to freeze for a snapshot of `source`, and whether some writes will get through all the same.
pub(super) async fn freeze_targets(
    ledger: &Arc<Ledger>,
    source: &Record,
    holding: Holding,
    method: CopyMethod,
    grouped: bool,
) -> Result<(Vec<FreezeTarget>, bool)> {
    let (source, is_replicated) = (source.id(), source.replication().is_some());
    let mounted = any_mount_of(ledger, source).await?.filter(|_| !source.is_snapshot());
    let leg = LocalLeg(source.clone());
    // A leg's writes come from its primary, which may be another node.
    if is_replicated && let Some(leg) = blocking(move || leg.path()).await? {
        let filesystem = mounted.filter(|_| holding != Holding::Block).map(FreezeTarget::Filesystem);
        return Ok((filesystem.into_iter().chain(grouped.then_some(FreezeTarget::Device(leg))).collect(), false));
    }
    let Freezing { filesystem, suspends_device, is_live } = freezing(mounted, holding, method, grouped);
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
pub(super) async fn snapshot_planned(
    store: &dyn Store,
    notes: &Path,
    overruns: &Overruns,
    mut planned: Vec<Planned>,
) -> Result<()> {
    let is_unfrozen = |request: &&CopyRequest| request.live && request.label.identity.is_grouped();
    let mut unfrozen = Vec::new();
    for request in planned.iter().map(|copy| &copy.request).filter(is_unfrozen) {
        if store.find(request.label.id()).await?.is_none_or(|copy| copy.serves().is_none()) {
            let problem = "a file pool cannot keep the order of writes to a published block volume";
            return Err(ModelError::wrong_use(&request.source, problem).into());
        }
        unfrozen.push(request.source.clone());
    }
    rehearse(overruns, &planned).await?;
    let before = count_writes(&unfrozen).await?;
    freeze_and_snapshot(notes, overruns, &mut planned).await?;
    let after = count_writes(&unfrozen).await?;
    check_not_overdrawn(planned).await?;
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

/// Fails, before anything is frozen, if the snapshots would run out of room or of time.
async fn rehearse(overruns: &Overruns, planned: &[Planned]) -> Result<()> {
    let (is_frozen, mut total) = (planned.iter().any(|copy| !copy.targets.is_empty()), Duration::ZERO);
    locked(&overruns.0).retain(|_, at| at.elapsed() < REST_AFTER_OVERRUN);
    for Planned { pool, request, .. } in planned {
        if is_frozen && locked(&overruns.0).contains_key(&request.source) {
            return Err(too_slow(&request.source));
        }
        total = total.saturating_add(pool.storage.rehearse(request, is_frozen).await?);
        // The rest is for freezing, and for a disk that gets busier.
        if total > freeze::LIMIT.mul_f64(0.8) {
            return Err(too_slow(&request.source));
        }
    }
    Ok(())
}

fn too_slow(source: &VolumeId) -> NodeError {
    let problem = format!(
        "it cannot be copied in the {}s for which its writes may be held; stop its pod first, \
                 or keep a file pool on a filesystem with reflinks",
        freeze::LIMIT.as_secs()
    );
    ModelError::wrong_use(source, problem).into()
}

/// Fails if a source has grown, since its snapshot was admitted, by more than the pool has left.
async fn check_not_overdrawn(planned: Vec<Planned>) -> Result<()> {
    let mut doubtful = Vec::new();
    for Planned { pool, request, room, may_overdraw, .. } in planned {
        drop(room);
        doubtful.extend(may_overdraw.then_some((pool, request)));
    }
    for (pool, request) in doubtful {
        let status = admit(&pool).await.status_for(Some(request.label.id()), Some(&request.source)).await?;
        let holds = status.volume.and_then(|stored| stored.occupied).unwrap_or(request.size);
        if holds > request.cost && status.deficit > Bytes(0) {
            return Err(StorageError::NoRoom {
                pool: pool.name.clone(),
                needed: holds,
                available: holds.minus(status.deficit),
            }
            .into());
        }
    }
    Ok(())
}

/// Freezes all targets, takes each snapshot, and thaws them again whatever the outcome.
async fn freeze_and_snapshot(notes: &Path, overruns: &Overruns, planned: &mut [Planned]) -> Result<()> {
    let targets: Vec<FreezeTarget> = planned.iter().flat_map(|copy| copy.targets.clone()).collect();
    let freeze = if targets.is_empty() { None } else { Some(Freeze::take(notes, targets).await?) };
    let deadline = freeze.as_ref().map(|freeze| freeze.deadline);
    let late = move || deadline.is_some_and(|deadline| Instant::now() >= deadline);
    let mut outcome = Ok(());
    for copy in &mut *planned {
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
        Some(first) if outcome.is_err() && late() => {
            let copied_whole = planned.iter().filter(|copy| copy.request.copying == CopyMethod::WholeFile);
            locked(&overruns.0).extend(copied_whole.map(|copy| (copy.request.source.clone(), Instant::now())));
            Err(too_slow(&first.request.source))
        }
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
