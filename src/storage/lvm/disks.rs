//! The disks of an existing volume group: adding new ones, repairing RAID after a loss, and finding the
//! volumes that survived.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    sync::atomic::Ordering,
};

use super::{group::VolumeGroup, metadata_area, report::Report, tags, vg_create::check_unused};
use crate::{
    model::{config::devices::Devices, id::VolumeId},
    storage::{blank_disks, error::Result},
    work::tasks::blocking,
};

/// Adds the listed or selected disks that the group lacks, and moves mirrors off missing disks. `growth` gives the arguments of
/// an `lvextend` that the pool wants after that. A tag on the group carries the work across a restart.
pub(super) async fn add_new_disks(group: &VolumeGroup, growth: impl Fn(&Report) -> Option<[String; 3]>) -> Result<()> {
    if group.all_disks_added.load(Ordering::Relaxed) {
        return Ok(());
    }
    // A selector looks at every check, and as a rule finds nothing. That must run no command.
    let latest = group.latest().await?;
    if matches!(group.devices(), Devices::Selected(_))
        && !tags::has(&latest.tags, tags::NEW_DISK)
        && new_disks(group, &latest).await?.0.is_empty()
    {
        return Ok(());
    }
    let _extents = group.lock_extents().await;
    let mut report = group.read().await?;
    let (mut outcome, listed) = (Ok(()), group.devices());
    let (new, all_exist) = new_disks(group, &report).await?;
    for disk in new {
        outcome = outcome.and(add(group, &report, &disk).await);
        report = group.read().await?;
    }
    if tags::has(&report.tags, tags::NEW_DISK) {
        if report.missing_disks > 0 {
            repair(group, &report).await?;
            report = group.read().await?;
        }
        if let Some(args) = growth(&report) {
            group.lvm.command("lvextend").args(args).run().await?;
        }
        note_new_disk(group, false).await?;
    }
    let is_whole = all_exist && report.missing_disks == 0 && listed == group.devices();
    outcome.inspect(|()| group.all_disks_added.store(is_whole, Ordering::Relaxed))
}

/// The configured disks that the group lacks, and whether no more can come. A listed disk that does not exist may have
/// died, or may be about to be plugged in.
async fn new_disks(group: &VolumeGroup, report: &Report) -> Result<(Vec<PathBuf>, bool)> {
    let (mut listed, members) = match group.devices() {
        Devices::Listed(disks) => (disks, report.disks.clone()),
        Devices::Selected(selector) => return Ok((blank_disks::select(&selector, &report.disks).await?, false)),
    };
    blocking(move || {
        let members: Vec<PathBuf> = members.iter().filter_map(|disk| fs::canonicalize(disk).ok()).collect();
        let all_exist = listed.iter().all(|disk| disk.exists());
        listed.retain(|disk| fs::canonicalize(disk).is_ok_and(|disk| !members.contains(&disk)));
        Ok((listed, all_exist))
    })
    .await
}

async fn add(group: &VolumeGroup, report: &Report, disk: &Path) -> Result<()> {
    // A crash can leave the disk as a PV of no group. That signature is harmless, and LVM tells it from a PV in use.
    let pvs = group.lvm.command("pvs").args(["--noheadings", "--options", "pv_in_use"]).arg(disk);
    if !pvs.query().await.is_ok_and(|in_use| in_use.trim().is_empty()) {
        check_unused(&group.name, disk).await?;
    }
    let area = metadata_area::arguments(vec![disk.into()], report.metadata_area).await?;
    note_new_disk(group, true).await?;
    if let Err(error) = group.lvm.command("vgextend").args(area).arg(&group.name).arg(disk).run().await {
        // Restore the tag: without a new disk, one that is only away for a while must not be given up.
        return note_new_disk(group, tags::has(&report.tags, tags::NEW_DISK)).await.and(Err(error.into()));
    }
    tracing::info!(volume_group = group.name, disk = %disk.display(), "added");
    Ok(())
}

async fn note_new_disk(group: &VolumeGroup, pending: bool) -> Result<()> {
    let change = if pending { "--addtag" } else { "--deltag" };
    group.lvm.command("vgchange").args([change, tags::NEW_DISK, &group.name]).run().await?;
    Ok(())
}

/// Rebuilds degraded RAID volumes, and drops the missing disks from the group. Fails for as long as any LV still lies
/// on a missing disk, so no data is given up.
async fn repair(group: &VolumeGroup, report: &Report) -> Result<()> {
    let intact = intact_in(group, report).await?;
    for volume in report.volumes.iter().filter(|lv| lv.is_raid() && lv.is_partial()) {
        if intact.iter().any(|id| id.to_string() == volume.name) {
            group.attach(&volume.name).await?;
            group.lvm.command("lvconvert").args(["--yes", "--repair", &group.path(&volume.name)]).run().await?;
            tracing::info!(volume = volume.name, "its mirror is being rebuilt");
        }
    }
    group.lvm.command("vgreduce").args(["--removemissing", &group.name]).run().await?;
    Ok(())
}

pub(super) async fn intact(group: &VolumeGroup) -> Result<Vec<VolumeId>> {
    intact_in(group, &*group.read().await?).await
}

async fn intact_in(group: &VolumeGroup, report: &Report) -> Result<Vec<VolumeId>> {
    let list = group.lvm.command("lvs").args(["--all", "--noheadings", "--options", "lv_name"]);
    let partial = list.args(["--select", "lv_health_status=partial", &group.name]).query().await?;
    let partial: HashSet<&str> = partial.split_whitespace().collect();
    let ours = report.volumes.iter().filter(|lv| group.owns(lv) && !tags::is_deleted(&lv.tags));
    let whole = ours.filter(|lv| !lv.is_partial() || lv.is_raid() && !has_lost_a_pair(&lv.name, &partial));
    Ok(whole.filter_map(|lv| VolumeId::parse(&lv.name)).collect())
}

/// Whether both legs of a mirror are lost. In RAID 1 and 10, legs 0 and 1 mirror each other, as do 2 and 3, and so on.
fn has_lost_a_pair(name: &str, partial: &HashSet<&str>) -> bool {
    let is_lost = |leg: usize| partial.contains(format!("[{name}_rimage_{leg}]").as_str());
    (0..64).any(|pair| is_lost(2 * pair) && is_lost(2 * pair + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_is_lost_only_with_both_legs_of_a_pair() {
        assert!(!has_lost_a_pair("a", &HashSet::from(["a", "[a_rimage_1]", "[a_rimage_2]", "[b_rimage_0]"])));
        assert!(has_lost_a_pair("a", &HashSet::from(["a", "[a_rimage_2]", "[a_rimage_3]"])));
    }
}
