//! A thin pool: volumes take space as they are written, and copies share it.

use std::sync::Mutex;

use async_trait::async_trait;
use tokio::sync::Notify;

use super::{
    disks,
    group::{VolumeGroup, exactly},
    inventory, leg_metadata, metadata_area,
    preflight::examine_group,
    report::{Report, Volume},
    snapshot_copy, tags, thin_snapshots,
    thin_upkeep::Upkeep,
    thin_watch::grow_as_it_fills,
    unmanaged::UnmanagedLvs,
};
use crate::{
    host::{copy, device::Device},
    model::{
        capability::Content,
        claim::Tenure,
        config::PoolConfig,
        error::ModelError,
        id::VolumeId,
        label::{Label, Stamp},
        node::{Fullness, Space},
        size::Bytes,
    },
    storage::{
        capacity,
        copy::{CopyMethod, CopyRequest},
        error::{Result, StorageError},
        pool::Pool,
        pool_status::{Examination, Inventory, PoolStatus, Pressure, StoredVolume},
        replica::leg::METADATA_SIZE,
        stack::DeviceStack,
    },
    work::{
        stop::Stop,
        tasks::{blocking, locked},
    },
};

/// The use of data or metadata at which the pool is checked often, and at which it takes no new volumes.
const STRAINED_PERCENT: f64 = 50.0;
const FULL_PERCENT: f64 = 90.0;
/// The most that a fast disk can write between two status checks.
const BURST_OF_WRITES: Bytes = Bytes(256 << 30);

pub struct ThinPool {
    pub group: VolumeGroup,
    pub name: String,
    pub config: Mutex<PoolConfig>,
    /// How much of the group's free space another pool has promised.
    pub withheld: Box<dyn Fn() -> Bytes + Send + Sync>,
    /// Notified when a snapshot is found whose cost is not known.
    pub unmeasured: Notify,
}

#[async_trait]
impl Pool for ThinPool {
    async fn examine(&self) -> Result<Examination> {
        examine_group(&self.group, Some(&self.name), 1).await
    }

    async fn maintain(&self, on_change: &(dyn Fn() + Sync)) {
        let measure_snapshots = async {
            loop {
                self.unmeasured.notified().await;
                // A group that cannot be read is reported by the next status check.
                if thin_snapshots::measure_all(&self.group, &self.name).await.unwrap_or(false) {
                    on_change();
                }
            }
        };
        tokio::join!(grow_as_it_fills(|| self.upkeep(), on_change), measure_snapshots);
    }

    async fn status(&self, volume: Option<&VolumeId>) -> Result<PoolStatus> {
        let mut report = self.group.latest().await?;
        if self.upkeep().is_due(&report) {
            report = self.upkeep().carry_out(Bytes(0)).await?;
        }
        let (pool, config) = (self.pool_in(&report)?, locked(&self.config).clone());
        let percent = |exact: f64| Bytes(10_000).times(exact / 100.0).percent_of(Bytes(10_000));
        // Volumes made by others share the pool, so they count too.
        let promised = report.volumes.iter().filter(|lv| lv.pool == self.name).map(thin_snapshots::cost).sum();
        if thin_snapshots::unmeasured(&self.group, &report, &self.name).next().is_some() {
            self.unmeasured.notify_one();
        }
        let occupied = volume.and_then(|id| report.volume(&id.to_string())).map(thin_snapshots::occupied);
        let until_full = pool.size.times((FULL_PERCENT - pool.data_percent).max(0.0) / 100.0);
        let pressure = if pool.metadata_percent >= STRAINED_PERCENT
            || promised > pool.size && pool.data_percent >= STRAINED_PERCENT
        {
            Pressure::High
        } else if config.overprovision_ratio > 1.0 && until_full < BURST_OF_WRITES {
            Pressure::Rising
        } else {
            Pressure::Low
        };
        Ok(PoolStatus {
            identity: report.uuid.clone(),
            space: Space::new(capacity::unpromised(&config, pool.size, promised), report.extent),
            deficit: promised.minus(capacity::promisable(&config, pool.size)),
            wiping: Bytes(0),
            gain_from_wipes: Bytes(0),
            slots: Some(metadata_area::slots(&report)),
            fullness: Fullness {
                size: pool.size,
                data_percent: percent(pool.data_percent),
                metadata_percent: Some(percent(pool.metadata_percent)),
            },
            problem: self
                .group
                .missing_disk(&report)
                .or_else(|| self.problem_of(pool))
                .or_else(|| metadata_area::problem(&self.group.name, &report)),
            lacks_a_disk: report.missing_disks > 0,
            pressure,
            has_residue: !pool.zeroes_new_chunks(),
            room_beside: Some(self.upkeep().room_in(&report)),
            volume: self.group.stored(&report, volume)?.map(|stored| StoredVolume { occupied, ..stored }),
        })
    }

    async fn find(&self, id: &VolumeId) -> Result<Option<StoredVolume>> {
        self.group.find(id).await
    }

    async fn inventory(&self) -> Result<Inventory> {
        inventory::inventory(&self.group, &self.name).await
    }

    async fn mend(&self, label: &Label) -> Result<()> {
        inventory::mend(&self.group, label).await
    }

    async fn intact(&self) -> Result<Vec<VolumeId>> {
        disks::intact(&self.group).await
    }

    fn reconfigure(&self, config: &PoolConfig) {
        locked(&self.config).clone_from(config);
        self.group.list_devices(&config.devices);
    }

    async fn add_new_disks(&self) -> Result<()> {
        disks::add_new_disks(&self.group, |report| self.growth_into_new_disks(report)).await
    }

    fn unmanaged_lvs(&self) -> Option<UnmanagedLvs<'_>> {
        Some(UnmanagedLvs { group: &self.group, thin_pool: &self.name })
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
        let mut args = self.place(size);
        // The snapshot of a volume that was never formatted is empty, and nothing will be copied into it.
        if label.id().is_snapshot() && !label.unfinished {
            args.extend(["--addtag".into(), tags::of_size(tags::HOLDS, Bytes(0))]);
        }
        self.group.allocate(label, args).await
    }

    async fn attach(&self, id: &VolumeId) -> Result<Device> {
        self.group.attach(id).await
    }

    fn tracks_changes(&self) -> bool {
        true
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

    async fn grow(&self, id: &VolumeId, size: Bytes, content: Content, _: &Stop) -> Result<()> {
        let report = self.group.read().await?;
        if self.group.existing(&report, id)?.size >= size {
            return Ok(());
        }
        if content == Content::Block && !self.pool_in(&report)?.zeroes_new_chunks() {
            let problem =
                format!("a block volume would gain old data; run `lvchange --zero y {}`", self.group.path(&self.name));
            return Err(ModelError::CannotGrow { volume: id.to_string(), problem }.into());
        }
        self.group.lvextend(id, size).run().await?;
        Ok(())
    }

    async fn remove(&self, id: &VolumeId, _: Option<&str>) -> Result<bool> {
        if self.group.remove_directly(&id.to_string()).await {
            return Ok(true);
        }
        let report = self.group.read().await?;
        snapshot_copy::remove_temporary(&self.group, &report, id).await?;
        self.group.remove_if_there(&report, &id.to_string()).await
    }

    /// Copies through a snapshot when `apart`, because a group's sources are suspended. Asked for a thin snapshot of a
    /// suspended LV, LVM records it without telling the pool, and the two disagree from then on. A copy-on-write
    /// snapshot has no such trouble.
    fn copying(&self, apart: bool) -> CopyMethod {
        if apart { CopyMethod::ThroughSnapshot } else { CopyMethod::Shared }
    }

    async fn fill(&self, source: &VolumeId, id: &VolumeId, size: Bytes, content: Content, stop: &Stop) -> Result<()> {
        // Zeros can be skipped only if the pool clears each chunk that it hands out. Upkeep turns that
        // on, but may have failed.
        if !self.pool_in(&*self.group.read().await?)?.zeroes_new_chunks() {
            return snapshot_copy::fill_over_residue(&self.group, source, id, size, content, stop).await;
        }
        let stop = stop.clone();
        snapshot_copy::fill(&self.group, source, id, move |source, target, length| {
            copy::device_to_blank(source, target, length.0, &stop)
        })
        .await
    }

    async fn tidy(&self, id: &VolumeId) -> Result<()> {
        snapshot_copy::remove_temporary(&self.group, &*self.group.read().await?, id).await
    }

    async fn snapshot(&self, request: &CopyRequest) -> Result<()> {
        if request.copying == CopyMethod::ThroughSnapshot && !request.split {
            return snapshot_copy::snapshot(&self.group, request).await;
        }
        let source = request.source.clone();
        let is_suspended =
            move || DeviceStack::find(&source).map(|found| found.is_some_and(|stack| stack.raw().is_suspended()));
        if blocking(is_suspended).await? {
            let volume = request.source.to_string();
            return Err(ModelError::Busy { volume, with: "something has suspended its device" }.into());
        }
        if request.split {
            return snapshot_copy::snapshot(&self.group, request).await;
        }
        let id = request.label.id();
        if id.is_snapshot() {
            return thin_snapshots::take(&self.group, request).await;
        }
        self.group.lvcreate(&request.label).args(["--snapshot", &self.group.path(&request.source)]).run().await?;
        // Grow a clone or restore now, while the space for it is still reserved.
        self.grow(id, request.size, request.content, &request.stop).await
    }
}

impl ThinPool {
    /// The arguments of `lvcreate` for an LV of this size.
    fn place(&self, size: Bytes) -> Vec<String> {
        ["--virtualsize", &exactly(size), "--thinpool", &self.name, "--wipesignatures", "n", "--yes", &self.group.name]
            .map(String::from)
            .into()
    }

    fn upkeep(&self) -> Upkeep<'_> {
        Upkeep { group: &self.group, name: &self.name, config: locked(&self.config).clone(), withheld: &*self.withheld }
    }

    fn pool_in<'a>(&self, report: &'a Report) -> Result<&'a Volume> {
        let Self { name, group, .. } = self;
        report.volume(name).filter(|lv| lv.is_thin_pool()).ok_or_else(|| StorageError::PoolUnusable {
            pool: locked(&self.config).name.clone(),
            problem: group.how_to_make_thin_pool(name),
        })
    }

    fn problem_of(&self, pool: &Volume) -> Option<String> {
        let path = self.group.path(&self.name);
        let full = [("data", pool.data_percent), ("metadata", pool.metadata_percent)]
            .into_iter()
            .find(|(_, percent)| *percent >= FULL_PERCENT)
            .map(|(part, _)| {
                format!("the {part} of thin pool {path} is over {FULL_PERCENT}% full and cannot grow; add a disk")
            });
        full.or_else(|| pool.has_failed().then(|| format!("thin pool {path} has failed; see `lvs {path}`")))
    }

    /// The `lvextend` arguments that grow the pool into new disks. In a group that Cistern created, the
    /// pool keeps its original 90%.
    fn growth_into_new_disks(&self, report: &Report) -> Option<[String; 3]> {
        let more = self.upkeep().room_in(report).minus(report.size.times(0.1)).round_down(report.extent);
        (self.group.is_ours(report) && self.pool_in(report).is_ok() && more > Bytes(0))
            .then(|| ["--size".into(), format!("+{}", exactly(more)), self.group.path(&self.name)])
    }
}
