//! The disks of a volume group: making it from them, adding to them, and what the loss of one has cost.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    sync::atomic::Ordering,
};

use super::{group::VolumeGroup, report::Report, tags};
use crate::{
    host::command::Tool,
    model::{
        error::{Error, Result},
        id::VolumeId,
    },
    work::tasks::blocking,
};

const WIPEFS: Tool = Tool { program: "wipefs", package: "util-linux" };

impl VolumeGroup {
    pub(super) async fn create(&self) -> Result<()> {
        let devices = self.devices();
        for device in &devices {
            self.check_unused(device).await?;
        }
        // With no --yes, LVM too refuses a disk that has gained a signature since.
        let create =
            self.lvm.command("vgcreate").args(["--addtag", &tags::installation(&self.installation), &self.name]);
        create.args(&devices).run().await?;
        tracing::info!(volume_group = self.name, ?devices, "created");
        Ok(())
    }

    /// What the agent would find or make. Unlike a survey, it changes nothing.
    pub async fn examine(&self, thin_pool: Option<&str>, disks_needed: usize) -> Result<String> {
        let (name, devices) = (&self.name, self.devices());
        let unusable = |problem: String| Err(Error::PoolUnusable { pool: name.clone(), problem });
        let Some(report) = Report::read(&self.lvm, name).await? else {
            if devices.is_empty() {
                return unusable(self.how_to_make());
            }
            for device in &devices {
                self.check_unused(device).await?;
            }
            return Ok(format!("volume group {name} will be made from its devices"));
        };
        if let Some(problem) = self.missing_disk(&report) {
            return unusable(problem);
        }
        match thin_pool.map(|pool| (pool, report.volume(pool).filter(|lv| lv.is_thin_pool()))) {
            Some((pool, None)) if !self.is_ours(&report) => unusable(self.how_to_make_thin_pool(pool)),
            Some((pool, Some(lv))) if lv.has_failed() => {
                unusable(format!("thin pool {pool} has failed; see `lvs {name}`"))
            }
            Some((pool, Some(lv))) => Ok(format!("thin pool {} has {}", self.path(pool), lv.size)),
            _ if report.disks.len().max(devices.len()) < disks_needed => {
                unusable(format!("its layout needs {disks_needed} disks; add some with `vgextend {name} DISK`"))
            }
            _ => Ok(format!("volume group {name} has {} free", report.free)),
        }
    }

    pub(super) fn how_to_make(&self) -> String {
        format!(
            "volume group {0} was not found; make it with `vgcreate {0} DISK`, list its devices in the config, \
             or correct volumeGroup",
            self.name
        )
    }

    pub(super) fn how_to_make_thin_pool(&self, pool: &str) -> String {
        let (path, group) = (self.path(pool), &self.name);
        format!(
            "{path} is not a thin pool; make one with `lvcreate --type thin-pool --size SIZE --name {pool} {group}`"
        )
    }

    async fn check_unused(&self, device: &Path) -> Result<()> {
        // Unlike blkid, wipefs tells "no signature" from "could not look".
        let found = WIPEFS.command().args(["--no-act", "--noheadings", "--output", "TYPE"]).arg(device).query().await?;
        let Some(signature) = found.split_whitespace().next() else { return Ok(()) };
        let problem =
            format!("{} carries a signature ({signature}); wipe it yourself if it is to be used", device.display());
        Err(Error::PoolUnusable { pool: self.name.clone(), problem })
    }

    /// Adds the listed disks that the group lacks, and moves mirrors off missing disks. `growth` gives the arguments of
    /// an `lvextend` that the pool wants after that. A tag on the group carries the work across a restart.
    pub(super) async fn absorb_disks(&self, growth: impl Fn(&Report) -> Option<[String; 3]>) -> Result<()> {
        if self.absorbed.load(Ordering::Relaxed) {
            return Ok(());
        }
        let _extents = self.lock_extents().await;
        let mut report = self.read().await?;
        let (mut outcome, listed) = (Ok(()), self.devices());
        let (new, all_exist) = self.new_disks(&report).await?;
        for disk in new {
            outcome = outcome.and(self.add(&report, &disk).await);
            report = self.read().await?;
        }
        if tags::has(&report.tags, tags::NEW_DISK) {
            if report.missing_disks > 0 {
                self.mend(&report).await?;
                report = self.read().await?;
            }
            if let Some(args) = growth(&report) {
                self.lvm.command("lvextend").args(args).run().await?;
            }
            self.note_new_disk(false).await?;
        }
        let is_whole = all_exist && report.missing_disks == 0 && listed == self.devices();
        outcome.inspect(|()| self.absorbed.store(is_whole, Ordering::Relaxed))
    }

    /// Also says whether all the listed disks exist. One that does not may have died, or may be about to be plugged in.
    async fn new_disks(&self, report: &Report) -> Result<(Vec<PathBuf>, bool)> {
        let (mut listed, members) = (self.devices(), report.disks.clone());
        blocking(move || {
            let members: Vec<PathBuf> = members.iter().filter_map(|disk| fs::canonicalize(disk).ok()).collect();
            let all_exist = listed.iter().all(|disk| disk.exists());
            listed.retain(|disk| fs::canonicalize(disk).is_ok_and(|disk| !members.contains(&disk)));
            Ok((listed, all_exist))
        })
        .await
    }

    async fn add(&self, report: &Report, disk: &Path) -> Result<()> {
        // A kill can leave it a physical volume of no group, which LVM itself tells from one that has a group.
        let pvs = self.lvm.command("pvs").args(["--noheadings", "--options", "pv_in_use"]).arg(disk);
        if !pvs.query().await.is_ok_and(|in_use| in_use.trim().is_empty()) {
            self.check_unused(disk).await?;
        }
        self.note_new_disk(true).await?;
        if let Err(error) = self.lvm.command("vgextend").arg(&self.name).arg(disk).run().await {
            // Without a new disk, one that is only away for a while must not be given up.
            return self.note_new_disk(tags::has(&report.tags, tags::NEW_DISK)).await.and(Err(error));
        }
        tracing::info!(volume_group = self.name, disk = %disk.display(), "added");
        Ok(())
    }

    async fn note_new_disk(&self, pending: bool) -> Result<()> {
        let change = if pending { "--addtag" } else { "--deltag" };
        self.lvm.command("vgchange").args([change, tags::NEW_DISK, &self.name]).run().await.map(drop)
    }

    /// Fails for as long as any LV still lies on a missing disk: nothing here gives up data.
    async fn mend(&self, report: &Report) -> Result<()> {
        let intact = self.intact_in(report).await?;
        for volume in report.volumes.iter().filter(|lv| lv.is_raid() && lv.is_partial()) {
            if intact.iter().any(|id| id.to_string() == volume.name) {
                self.attach(&volume.name).await?;
                self.lvm.command("lvconvert").args(["--yes", "--repair", &self.path(&volume.name)]).run().await?;
                tracing::info!(volume = volume.name, "its mirror is being rebuilt");
            }
        }
        self.lvm.command("vgreduce").args(["--removemissing", &self.name]).run().await.map(drop)
    }

    pub(super) async fn intact(&self) -> Result<Vec<VolumeId>> {
        self.intact_in(&self.read().await?).await
    }

    async fn intact_in(&self, report: &Report) -> Result<Vec<VolumeId>> {
        let list = self.lvm.command("lvs").args(["--all", "--noheadings", "--options", "lv_name"]);
        let partial = list.args(["--select", "lv_health_status=partial", &self.name]).query().await?;
        let partial: HashSet<&str> = partial.split_whitespace().collect();
        let ours = report.volumes.iter().filter(|lv| self.ours(report, &lv.name).is_ok());
        let whole = ours.filter(|lv| !lv.is_partial() || lv.is_raid() && !has_lost_a_pair(&lv.name, &partial));
        Ok(whole.filter_map(|lv| VolumeId::parse(&lv.name)).collect())
    }
}

/// In RAID 1 and 10, legs 0 and 1 mirror each other, as do 2 and 3, and so on.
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
