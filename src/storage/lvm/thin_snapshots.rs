//! What thin snapshots cost their pool. Nothing is written to a snapshot, so it never holds more than it maps when it is
//! taken. LVM gives no figure for an inactive LV, so a tag keeps it.

use super::{
    group::VolumeGroup,
    report::{Report, Volume},
    tags,
};
use crate::{
    host::{
        device::{DMSETUP, Device},
        error::HostError,
    },
    model::{id::VolumeId, size::Bytes},
    storage::{
        copy::CopyRequest,
        error::{Result, StorageError},
    },
    work::tasks::blocking,
};

/// The most that a thin LV can come to hold.
pub(super) fn cost(lv: &Volume) -> Bytes {
    tags::size(&lv.tags, tags::HOLDS).filter(|_| is_snapshot(lv)).map_or(lv.size, |holds| holds.min(lv.size))
}

/// About how much a thin LV maps now.
pub(super) fn occupied(lv: &Volume) -> Bytes {
    // LVM gives two decimals, and 0.00 only if nothing is mapped.
    let percent = if lv.data_percent > 0.0 { lv.data_percent + 0.01 } else { 0.0 };
    if lv.is_active() { lv.size.times(percent / 100.0).min(lv.size) } else { cost(lv) }
}

fn is_snapshot(lv: &Volume) -> bool {
    VolumeId::parse(&lv.name).is_some_and(|id| id.is_snapshot())
}

/// Takes a snapshot, and tags it with what it holds. That is at most what its source maps afterwards, and what has been
/// discarded from the source meanwhile.
pub(super) async fn take(group: &VolumeGroup, request: &CopyRequest) -> Result<()> {
    let source = group.attach(&request.source).await?;
    let discarded = || {
        let source = source.clone();
        blocking::<_, StorageError>(move || Ok(source.discarded()))
    };
    let (before, expected) = (discarded().await?, tags::of_size(tags::HOLDS, request.cost));
    group
        .lvcreate(&request.label)
        .args(["--addtag", &expected, "--snapshot", &group.path(&request.source)])
        .run()
        .await?;
    // While a full copy is being made of the source, its device is not the thin one, and gives no figure.
    let holds = mapped(&source).await.ok().zip(before.zip(discarded().await?));
    let change = match holds.map(|(mapped, (before, after))| mapped.plus(Bytes(after.saturating_sub(before)))) {
        Some(holds) if holds <= request.cost => return Ok(()),
        Some(holds) => tags::to_set(&expected, &[tags::of_size(tags::HOLDS, holds)]),
        None => vec!["--deltag".into(), expected],
    };
    group.retag(&request.label.id().to_string(), change).await
}

/// The finished snapshots that lack the tag: full copies, those whose source gave no figure, and those of Cistern 0.1.0.
pub(super) fn unmeasured<'a>(group: &VolumeGroup, report: &'a Report, pool: &str) -> impl Iterator<Item = &'a Volume> {
    let lacks_tag = |lv: &Volume| tags::size(&lv.tags, tags::HOLDS).is_none() && !tags::has(&lv.tags, tags::UNFINISHED);
    report.volumes.iter().filter(move |lv| lv.pool == pool && is_snapshot(lv) && group.owns(lv) && lacks_tag(lv))
}

/// Tags the unmeasured snapshots. Returns whether there was one that it could tag.
pub(super) async fn measure_all(group: &VolumeGroup, pool: &str) -> Result<bool> {
    let (report, mut has_measured) = (group.read().await?, false);
    for lv in unmeasured(group, &report, pool) {
        match measure(group, lv).await {
            Ok(()) => has_measured = true,
            Err(error) => tracing::warn!(volume = lv.name, "it counts at its full size for now: {error}"),
        }
    }
    Ok(has_measured)
}

async fn measure(group: &VolumeGroup, lv: &Volume) -> Result<()> {
    let holds = tags::of_size(tags::HOLDS, mapped(&group.attach(&lv.name).await?).await?);
    let this_lv = group.only_if(&format!("lv_uuid=\"{}\"", lv.uuid));
    group.retag(&lv.name, [this_lv, tags::to_set(&lv.tags, &[holds])].concat()).await?;
    if !lv.is_active() {
        // This fails if a reader has opened the snapshot meanwhile, which then stays active like any that is read.
        drop(group.lvm.command("lvchange").args(["--activate", "n", &group.path(&lv.name)]).run().await);
    }
    Ok(())
}

/// Reads a thin device's status: `START LENGTH thin MAPPED HIGHEST`, in sectors.
async fn mapped(device: &Device) -> Result<Bytes> {
    let status = DMSETUP.command().args(["status", "--noflush"]).arg(device.path()).query().await?;
    let sectors = status.split_whitespace().nth(3).and_then(|sectors| sectors.parse::<u64>().ok());
    let sectors = sectors.ok_or_else(|| HostError::unreadable(format!("the status of {device}"), status.trim()))?;
    Ok(Bytes(sectors.saturating_mul(512)))
}
