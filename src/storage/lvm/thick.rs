//! A thick pool: each volume has extents of its own, which are zeroed before use and again after deletion.

use std::sync::Mutex;

use async_trait::async_trait;

use super::{
    disks,
    group::{IS_UNUSED, VolumeGroup, exactly},
    inventory, leg_metadata, metadata_area,
    preflight::examine_group,
    report::{Report, Volume},
    snapshot_copy, tags,
    unmanaged::UnmanagedLvs,
    wipe::{self, Wiper, addition_to},
};
use crate::{
    host::{
        device::Device,
        error::{HostError, IoContext},
        zero,
    },
    model::{
        capability::Content,
        claim::Tenure,
        config::{Backing, Layout, PoolConfig, Raid},
        error::ModelError,
        id::{VolumeId, random_token},
        label::{Label, Stamp},
        node::Fullness,
        size::Bytes,
    },
    storage::{
        capacity,
        copy::{CopyMethod, CopyRequest},
        error::Result,
        pool::Pool,
        pool_status::{Examination, Inventory, PoolStatus, StoredVolume},
        replica::leg::METADATA_SIZE,
    },
    work::{
        stop::Stop,
        tasks::{blocking, locked},
    },
};

pub struct ThickPool {
    pub group: VolumeGroup,
    pub config: Mutex<PoolConfig>,
    pub wiper: Wiper,
}

#[async_trait]
impl Pool for ThickPool {
    async fn examine(&self) -> Result<Examination> {
        examine_group(&self.group, None, self.layout().disks()).await
    }

    async fn maintain(&self, on_change: &(dyn Fn() + Sync)) {
        self.wiper.run(&self.group, on_change).await;
    }

    async fn status(&self, volume: Option<&VolumeId>) -> Result<PoolStatus> {
        let report = self.group.latest().await?;
        let wiping = wipe::deleted(&self.group, &report).map(|lv| lv.size).sum();
        if wiping > Bytes(0) {
            self.wiper.wake();
        }
        let layout = self.layout();
        let (needed, found) = (layout.disks(), report.free_on_disks.len());
        let too_few =
            (found < needed).then(|| format!("its layout needs {needed} disks, and {} has {found}", self.group.name));
        Ok(PoolStatus {
            identity: report.uuid.clone(),
            space: capacity::thick(layout, &report.free_on_disks, report.extent, locked(&self.config).spare),
            fullness: Fullness {
                size: report.size,
                data_percent: report.size.minus(report.free).percent_of(report.size),
                metadata_percent: None,
            },
            problem: self
                .group
                .missing_disk(&report)
                .or(too_few)
                .or_else(|| metadata_area::problem(&self.group.name, &report)),
            wiping,
            gain_from_wipes: wipe::deleted(&self.group, &report)
                .map(|lv| capacity::thick_gain(layout, lv.size, report.extent))
                .sum(),
            slots: Some(metadata_area::slots(&report)),
            lacks_a_disk: report.missing_disks > 0,
            has_residue: true,
            volume: self.group.stored(&report, volume)?,
            ..PoolStatus::default()
        })
    }

    async fn find(&self, id: &VolumeId) -> Result<Option<StoredVolume>> {
        self.group.find(id).await
    }

    async fn inventory(&self) -> Result<Inventory> {
        inventory::inventory(&self.group, "").await
    }

    async fn mend(&self, label: &Label) -> Result<()> {
        inventory::mend(&self.group, label).await
    }

    fn is_sparse(&self) -> bool {
        false
    }

    async fn intact(&self) -> Result<Vec<VolumeId>> {
        disks::intact(&self.group).await
    }

    fn reconfigure(&self, config: &PoolConfig) {
        locked(&self.config).clone_from(config);
        self.group.list_devices(&config.devices);
    }

    async fn add_new_disks(&self) -> Result<()> {
        disks::add_new_disks(&self.group, |_| None).await
    }

    fn unmanaged_lvs(&self) -> Option<UnmanagedLvs<'_>> {
        Some(UnmanagedLvs { group: &self.group, thin_pool: "" })
    }

    async fn set_tenure(&self, id: &VolumeId, tenure: Tenure) -> Result<()> {
        self.group.set_tenure(id, tenure).await
    }

    async fn stamp(&self, id: &VolumeId, stamp: Stamp) -> Result<()> {
        self.group.stamp(id, &stamp).await
    }

    async fn set_unfinished(&self, id: &VolumeId, unfinished: bool) -> Result<()> {
        self.group.set_unfinished(id, unfinished).await
    }

    async fn allocate(&self, label: &Label, size: Bytes) -> Result<()> {
        if label.identity.source.is_some() {
            self.free_name(&label.id().to_string()).await?;
        }
        self.group.allocate(label, self.place(size)).await
    }

    async fn attach(&self, id: &VolumeId) -> Result<Device> {
        self.group.attach(id).await
    }

    fn takes_legs(&self) -> bool {
        true
    }

    async fn attach_leg_metadata(&self, id: &VolumeId) -> Result<Device> {
        leg_metadata::attach(&self.group, id, self.place(METADATA_SIZE)).await
    }

    async fn has_leg_metadata(&self, id: &VolumeId) -> Result<bool> {
        leg_metadata::exists(&self.group, id).await
    }

    async fn remove_leg_metadata(&self, id: &VolumeId) -> Result<()> {
        leg_metadata::remove(&self.group, id).await
    }

    async fn grow(&self, id: &VolumeId, size: Bytes, content: Content, stop: &Stop) -> Result<()> {
        let report = self.group.read().await?;
        let volume = self.group.existing(&report, id)?;
        if volume.size >= size {
            return Ok(());
        }
        check_no_snapshot(volume)?;
        if content != Content::Block {
            let _extents = self.group.lock_extents().await;
            self.group.lvextend(id, size).run().await?;
            return Ok(());
        }
        // A pod sees new extents the moment they are added, so they are zeroed under another name first.
        let addition = addition_to(id);
        let extents = self.group.lock_extents().await;
        self.group.lvcreate_temporary(&addition).args(self.place(size.minus(volume.size))).run().await?;
        drop(extents);
        zero_all(self.group.attach(&addition).await?, stop).await?;
        let _extents = self.group.lock_extents().await;
        let zeroed = self.extents_of(&addition).await?;
        self.group.lvremove(&addition).await?;
        self.group.lvextend(id, size).args(zeroed).run().await?;
        Ok(())
    }

    async fn remove(&self, id: &VolumeId, blank_nonce: Option<&str>) -> Result<bool> {
        let name = id.to_string();
        self.group.forget(&name);
        let delete = || self.group.retag(&name, [self.group.only_if(IS_UNUSED), tags::to_wipe(blank_nonce)].concat());
        if delete().await.is_err() {
            let report = self.group.read().await?;
            self.remove_temporaries(&report, id).await?;
            let Some(volume) = self.group.ours(&report, id)? else { return Ok(false) };
            if !tags::is_deleted(&volume.tags) {
                check_no_snapshot(volume)?;
                if volume.is_open() {
                    self.await_closed(id).await?;
                }
                if metadata_area::slots(&report) == 0 {
                    let stored = tags::stored(volume.size, &volume.tags);
                    let is_blank = !stored.used && blank_nonce == Some(&stored.nonce);
                    return self.wiper.wipe_untagged(&self.group, volume, is_blank).await.map(|()| true);
                }
                delete().await?;
            }
        }
        self.wiper.note_deletion();
        Ok(true)
    }

    fn copying(&self, _apart: bool) -> CopyMethod {
        CopyMethod::ThroughSnapshot
    }

    async fn snapshot(&self, request: &CopyRequest) -> Result<()> {
        snapshot_copy::snapshot(&self.group, request).await
    }

    async fn fill(&self, source: &VolumeId, id: &VolumeId, size: Bytes, content: Content, stop: &Stop) -> Result<()> {
        snapshot_copy::fill_over_residue(&self.group, source, id, size, content, stop).await
    }

    async fn tidy(&self, id: &VolumeId) -> Result<()> {
        self.remove_temporaries(&*self.group.read().await?, id).await
    }
}

impl ThickPool {
    fn layout(&self) -> Layout {
        match locked(&self.config).backing {
            Backing::Thick { layout, .. } => layout,
            _ => Layout { stripes: 1, raid: None },
        }
    }

    /// The arguments of `lvcreate` for an LV of this size.
    fn place(&self, size: Bytes) -> Vec<String> {
        let layout = self.layout();
        let kind: &[&str] = match layout.raid {
            None if layout.stripes == 1 => &["--type", "linear"],
            None => &["--type", "striped"],
            Some(Raid::One) => &["--type", "raid1", "--mirrors", "1"],
            Some(Raid::Ten) => &["--type", "raid10", "--mirrors", "1"],
        };
        let stripes = (layout.stripes > 1).then(|| format!("--stripes={}", layout.stripes));
        // Old signatures go before udev can see them, and assemble an earlier tenant's RAID on the host.
        let rest = ["--size", &exactly(size), "--zero", "y", "--wipesignatures", "y", "--yes", &self.group.name];
        kind.iter().chain(&rest).map(ToString::to_string).chain(stripes).collect()
    }

    /// A copy that was cut short is made again under its id, while its first LV may still wait to be wiped.
    async fn free_name(&self, name: &str) -> Result<()> {
        let is_taken = |report: &Report| wipe::deleted(&self.group, report).any(|lv| lv.name == name);
        if !is_taken(&*self.group.latest().await?) {
            return Ok(());
        }
        let aside = format!("{name}-{}", &random_token()[..6]);
        match self.group.lvm.command("lvrename").args([&self.group.name, name, &aside]).run().await {
            Err(error) if is_taken(&*self.group.read().await?) => Err(error.into()),
            // The wipe may have ended meanwhile.
            _ => Ok(()),
        }
    }

    async fn remove_temporaries(&self, report: &Report, id: &VolumeId) -> Result<()> {
        snapshot_copy::remove_temporary(&self.group, report, id).await?;
        self.group.remove_if_there(report, &addition_to(id)).await.map(drop)
    }

    /// Waits up to two seconds for the LV to be closed, since udev opens a device briefly after each change to it.
    async fn await_closed(&self, id: &VolumeId) -> Result<()> {
        for _ in 0..4 {
            tokio::time::sleep(std::time::Duration::from_millis(500)).await;
            if !self.group.existing(&*self.group.read().await?, id)?.is_open() {
                return Ok(());
            }
        }
        Err(ModelError::in_use(id, "a process has its device open").into())
    }

    /// The ranges that hold an LV's data, each as `DISK:FIRST-LAST`.
    async fn extents_of(&self, name: &str) -> Result<Vec<String>> {
        let list = self.group.lvm.command("lvs").args(["--all", "--noheadings", "--options", "lv_name,seg_pe_ranges"]);
        let output = list.arg(&self.group.name).query().await?;
        let mut ranges = Vec::new();
        for line in output.lines() {
            let mut words = line.split([' ', ',']).filter(|word| !word.is_empty());
            if words.next().is_some_and(|lv| lv == name || lv.starts_with(&format!("[{name}_rimage_"))) {
                ranges.extend(words.filter(|range| range.starts_with('/')).map(String::from));
            }
        }
        // With no ranges, lvextend would be free to take any.
        if ranges.is_empty() {
            Err(HostError::unreadable(format!("the extents of {name}"), "LVM lists none").into())
        } else {
            Ok(ranges)
        }
    }
}

/// Fails while the LV has a snapshot. LVM cannot grow such an LV in use, and would remove the snapshot along with it.
fn check_no_snapshot(volume: &Volume) -> Result<()> {
    if volume.is_origin() {
        Err(ModelError::Waiting(format!("the snapshots that are reading {} to go", volume.name)).into())
    } else {
        Ok(())
    }
}

async fn zero_all(device: Device, stop: &Stop) -> Result<()> {
    let stop = stop.clone();
    let zero = move || {
        let whole = 0..device.size()?;
        zero::fill(&device.open_for_writing()?, &[whole], &stop).doing(format_args!("zero {device}"))
    };
    Ok(blocking(zero).await?)
}
