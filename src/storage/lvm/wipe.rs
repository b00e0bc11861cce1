//! Wipes a thick pool's deleted volumes in the background, and then frees their extents.
//!
//! Deleting a volume only tags its LV. That tag is all the state there is, so a wipe goes on after a kill or a reboot,
//! and LVM gives the extents to nobody until it has ended.

use std::{
    collections::HashMap,
    fs::File,
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::{
    group::VolumeGroup,
    report::{Report, Volume},
    tags,
};
use crate::{
    host::{
        device::Device,
        error::{HostError, IoContext},
        pace::{Pace, io_counters},
        zero,
    },
    model::{error::ModelError, size::Bytes},
    storage::error::{Result, StorageError},
    work::{
        crash,
        tasks::{blocking, blocking_with, locked},
    },
};

/// How long a round zeroes before it notes its progress. No more than this is done again after a kill.
const ROUND: Duration = Duration::from_mins(1);
/// A round ends after this long already if it has an LV to free, or if another volume has been deleted.
const SHORT_ROUND: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Wiper {
    work: Notify,
    has_news: AtomicBool,
    /// By UUID, how far the LVs have been zeroed that could not be tagged.
    untagged: Mutex<HashMap<String, Bytes>>,
}

/// The LVs that wait to be wiped.
pub(super) fn deleted<'a>(group: &VolumeGroup, report: &'a Report) -> impl Iterator<Item = &'a Volume> {
    report.volumes.iter().filter(|lv| lv.pool.is_empty() && tags::is_deleted(&lv.tags) && group.owns(lv))
}

impl Wiper {
    /// Has the group looked at, if that is not happening already.
    pub(super) fn wake(&self) {
        self.work.notify_one();
    }

    /// Like `wake`, and lets a small volume go ahead of a large one that is being wiped.
    pub(super) fn note_deletion(&self) {
        self.has_news.store(true, Ordering::Relaxed);
        self.wake();
    }

    /// Wipes whatever is deleted, and calls `on_freed` after it has freed extents. Never returns, and never gives up.
    pub(super) async fn run(&self, group: &VolumeGroup, on_freed: &(dyn Fn() + Sync)) {
        let (retries, mut pace) =
            (ExponentialBuilder::new().with_max_delay(SLOWEST_RETRY).without_max_times(), Pace::default());
        loop {
            self.work.notified().await;
            let mut delays = retries.build();
            loop {
                match self.round(group, &mut pace, on_freed).await {
                    Ok(true) => break,
                    Ok(false) => delays = retries.build(),
                    Err(error) => {
                        tracing::warn!(volume_group = group.name, "a wipe will be tried again: {error}");
                        sleep(delays.next().unwrap_or(SLOWEST_RETRY)).await;
                    }
                }
            }
        }
    }

    /// Wipes and removes an LV while its deletion waits, for when the metadata area has no room for a tag. Fails with
    /// `Waiting` after each round that leaves some of it.
    pub(super) async fn wipe_untagged(&self, group: &VolumeGroup, lv: &Volume, is_blank: bool) -> Result<()> {
        let (from, start) = (locked(&self.untagged).remove(&lv.uuid).unwrap_or_default(), Instant::now());
        let reached = zero_from(from, group, lv, is_blank, &mut Pace::default(), || start.elapsed() >= ROUND).await?;
        if reached < lv.size {
            locked(&self.untagged).insert(lv.uuid.clone(), reached);
            return Err(ModelError::Waiting(format!(
                "the last {} of it to be zeroed",
                lv.size.minus(reached).roughly()
            ))
            .into());
        }
        group.lvremove(&lv.name).await
    }

    /// Works on the deleted LVs, the nearest to its end first. Returns whether none is left.
    async fn round(&self, group: &VolumeGroup, pace: &mut Pace, on_freed: &(dyn Fn() + Sync)) -> Result<bool> {
        self.has_news.store(false, Ordering::Relaxed);
        let report = group.latest().await?;
        let mut deleted: Vec<&Volume> = deleted(group, &report).collect();
        deleted.sort_by_key(|lv| if tags::was_blank(&lv.tags) { Bytes(0) } else { lv.size.minus(wiped(lv)) });
        let (start, mut finished, mut outcome) = (Instant::now(), Vec::new(), Ok(true));
        for lv in deleted {
            let can_free = !finished.is_empty();
            let is_over = || {
                let is_wanted_elsewhere = can_free || self.has_news.load(Ordering::Relaxed);
                start.elapsed() >= if is_wanted_elsewhere { SHORT_ROUND } else { ROUND }
            };
            match wipe(group, lv, pace, is_over).await {
                Ok(true) => finished.push(lv),
                Ok(false) => {
                    outcome = Ok(false);
                    break;
                }
                // One LV that cannot be wiped holds up no other.
                Err(error) => outcome = Err(error),
            }
        }
        if !finished.is_empty() {
            let freed = free(group, &report, &finished).await;
            on_freed();
            freed?;
        }
        outcome
    }
}

fn wiped(lv: &Volume) -> Bytes {
    tags::size(&lv.tags, tags::WIPED).unwrap_or_default().round_down(Bytes(4096))
}

/// Zeroes the LV until that is done, or `is_over`. Returns whether it is done.
async fn wipe(group: &VolumeGroup, lv: &Volume, pace: &mut Pace, is_over: impl Fn() -> bool) -> Result<bool> {
    let reached = zero_from(wiped(lv), group, lv, tags::was_blank(&lv.tags), pace, is_over).await?;
    if reached < lv.size {
        note_progress(group, lv, reached).await?;
    }
    Ok(reached >= lv.size)
}

/// Returns how far the LV is zeros, or needs none. An LV that `is_blank` by its mark needs none if its ends agree.
async fn zero_from(
    start: Bytes,
    group: &VolumeGroup,
    lv: &Volume,
    is_blank: bool,
    pace: &mut Pace,
    is_over: impl Fn() -> bool,
) -> Result<Bytes> {
    let (device, file) = match open(group, lv).await {
        // A lost disk must not keep its volumes for ever, and new volumes are zeroed in any case.
        Err(error) if lv.is_partial() => {
            tracing::warn!(volume = lv.name, "removing it without zeroing: {error}");
            return Ok(lv.size);
        }
        opened => opened?,
    };
    let (size, mut offset) = (lv.size.0, start.0);
    if offset == 0
        && is_blank
        && blocking_with(&file, move |file| zero::edges_are_blank(file, size).doing("read it")).await.unwrap_or(false)
    {
        return Ok(lv.size);
    }
    let disks = Arc::new(blocking::<_, StorageError>(move || Ok(device.disks())).await?);
    let counters = || blocking_with::<_, _, StorageError>(&disks, |disks| Ok(io_counters(disks)));
    let mut failed = Bytes(0);
    while offset < size && !is_over() {
        let (range, began) = (offset..size.min(offset + pace.step()), Instant::now());
        offset = range.end;
        let length = Bytes(range.end - range.start);
        match blocking_with(&file, move |file| zero::range(file, range).doing("zero a deleted volume")).await {
            // Bad sectors are passed over, so that all the rest is zeroed.
            Err(HostError::Io { cause, .. }) if is_medium_error(&cause) || lv.is_partial() => {
                failed = failed.plus(length);
            }
            zeroed => zeroed?,
        }
        let (pause, before) = (pace.pause_after(began.elapsed()), counters().await?);
        sleep(pause).await;
        if before.is_none() || before != counters().await? {
            pace.note_other_io();
        }
    }
    let flushed = blocking_with(&file, |file| file.sync_all().doing("flush the zeros")).await;
    if failed > Bytes(0) || flushed.is_err() && lv.is_partial() {
        tracing::warn!(volume = lv.name, "its disk is failing, and has refused to zero at least {failed} of it");
    } else {
        flushed?;
    }
    crash::point("zeroing");
    Ok(Bytes(offset))
}

async fn note_progress(group: &VolumeGroup, lv: &Volume, zeroed: Bytes) -> Result<()> {
    if zeroed <= wiped(lv) {
        return Ok(());
    }
    let progress = tags::to_set(&lv.tags, &[tags::of_size(tags::WIPED, zeroed)]);
    group.retag(&lv.name, [group.only_if(&is_one_of(&[lv])), progress].concat()).await
}

fn is_medium_error(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(nix::libc::EIO | nix::libc::ENODATA))
}

/// Opens this very LV exclusively. Its name, like its device's, may have passed to another.
async fn open(group: &VolumeGroup, lv: &Volume) -> Result<(Device, Arc<File>)> {
    let (device, uuid, name) = (group.attach(&lv.name).await?, lv.uuid.replace('-', ""), lv.name.clone());
    blocking(move || {
        let file = device.open_for_writing()?;
        if !device.mapper_uuid().is_some_and(|found| found.ends_with(&uuid)) {
            return Err(ModelError::Busy { volume: name, with: "its name has passed to another LV" }.into());
        }
        Ok((device, Arc::new(file)))
    })
    .await
}

/// Removes wiped LVs, and what an interrupted growth has left of each.
async fn free(group: &VolumeGroup, report: &Report, wiped: &[&Volume]) -> Result<()> {
    for lv in wiped {
        group.remove_if_there(report, &addition_to(&lv.name)).await?;
    }
    group.lvm.hide_tenants_disks().await?;
    let mut outcome = Ok(());
    for some in wiped.chunks(20) {
        if lvremove(group, some).await.is_ok() {
            continue;
        }
        // LVM removes all or none, and one LV that something has opened must not keep the others.
        for lv in some {
            if let Err(error) = lvremove(group, &[lv]).await {
                outcome = note_progress(group, lv, lv.size).await.and(Err(error));
            }
        }
    }
    outcome
}

async fn lvremove(group: &VolumeGroup, wiped: &[&Volume]) -> Result<()> {
    group.lvm.command("lvremove").args(group.only_if(&is_one_of(wiped))).args(["--yes", &group.name]).run().await?;
    for lv in wiped {
        tracing::info!(volume = lv.name, size = %lv.size, "wiped");
    }
    Ok(())
}

/// Selects these LVs, for as long as they are tagged to be wiped.
fn is_one_of(volumes: &[&Volume]) -> String {
    let uuids: Vec<String> = volumes.iter().map(|lv| format!("lv_uuid=\"{}\"", lv.uuid)).collect();
    format!("lv_tags={{\"{}\"}} && ({})", tags::WIPE, uuids.join(" || "))
}

/// The name of the temporary LV that zeroes the extents which a block volume is about to gain.
pub(super) fn addition_to(volume: impl std::fmt::Display) -> String {
    format!("{volume}-more")
}
