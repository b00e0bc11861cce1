//! A thin pool: volumes take space as they are written, and copies share it.

use std::sync::Mutex;

use async_trait::async_trait;

use super::{
    group::{VolumeGroup, exactly},
    report::{Report, Volume},
    unmanaged::Foreigners,
};
use crate::{
    host::{copy, device::Device},
    model::{
        capability::Content,
        config::PoolConfig,
        error::{Error, Result},
        id::VolumeId,
        label::{Label, Stamp},
        node::{Fullness, Space},
        record::Tenure,
        size::Bytes,
    },
    storage::{Copying, Cut, Found, Outlook, Pool, Stored, Survey, capacity},
    work::{
        stop::Stop,
        tasks::{blocking, locked},
    },
};

/// Shares of its data or metadata at which the pool is surveyed often, and takes no new volumes.
const STRAINED_PERCENT: f64 = 50.0;
const FULL_PERCENT: f64 = 90.0;
/// What a fast disk can take between two surveys.
const BURST_OF_WRITES: Bytes = Bytes(256 << 30);

pub struct ThinPool {
    pub group: VolumeGroup,
    pub name: String,
    pub config: Mutex<PoolConfig>,
    /// How much of the group's free space another pool has promised.
    pub withheld: Box<dyn Fn() -> Bytes + Send + Sync>,
}

#[async_trait]
impl Pool for ThinPool {
    async fn survey(&self, volume: Option<&VolumeId>) -> Result<Survey> {
        let mut report = self.group.read().await?;
        if self.needs_upkeep(&report) {
            report = self.keep_up(Bytes(0)).await?;
        }
        let (pool, config) = (self.pool_in(&report)?, locked(&self.config).clone());
        let percent = |exact: f64| Bytes(10_000).times(exact / 100.0).percent_of(Bytes(10_000));
        // Volumes made by others share the pool, so they count too.
        let promised = report.thin_sizes(&self.name).sum();
        let until_full = pool.size.times((FULL_PERCENT - pool.data_percent).max(0.0) / 100.0);
        let outlook = if pool.metadata_percent >= STRAINED_PERCENT
            || promised > pool.size && pool.data_percent >= STRAINED_PERCENT
        {
            Outlook::Strained
        } else if config.overprovision_ratio > 1.0 && until_full < BURST_OF_WRITES {
            Outlook::Fleeting
        } else {
            Outlook::Steady
        };
        Ok(Survey {
            identity: report.uuid.clone(),
            space: Space::new(capacity::unpromised(&config, pool.size, promised), report.extent),
            fullness: Fullness {
                size: pool.size,
                data_percent: percent(pool.data_percent),
                metadata_percent: Some(percent(pool.metadata_percent)),
            },
            problem: self.group.missing_disk(&report).or_else(|| self.trouble(pool)),
            lacks_a_disk: report.missing_disks > 0,
            outlook,
            has_residue: !pool.zeroes_new_chunks(),
            room_beside: Some(self.room_in(&report)),
            volume: self.group.stored(&report, volume)?,
        })
    }

    async fn find(&self, id: &VolumeId) -> Result<Option<Stored>> {
        self.group.find(id).await
    }

    async fn inventory(&self) -> Result<Vec<Found>> {
        self.group.inventory(|lv| lv.pool == self.name).await
    }

    async fn intact(&self) -> Result<Vec<VolumeId>> {
        self.group.intact().await
    }

    fn retune(&self, config: &PoolConfig) {
        locked(&self.config).clone_from(config);
        self.group.list_devices(&config.devices);
    }

    async fn absorb_disks(&self) -> Result<()> {
        self.group.absorb_disks(|report| self.growth_into_new_disks(report)).await
    }

    fn foreigners(&self) -> Option<Foreigners<'_>> {
        Some(Foreigners { group: &self.group, thin_pool: &self.name })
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
        let place = [
            "--virtualsize",
            &exactly(size),
            "--thinpool",
            &self.name,
            "--wipesignatures",
            "n",
            "--yes",
            &self.group.name,
        ];
        self.group.allocate(label, place.map(String::from).into()).await
    }

    async fn attach(&self, id: &VolumeId) -> Result<Device> {
        self.group.attach(id).await
    }

    fn tracks_changes(&self) -> bool {
        true
    }

    async fn grow(&self, id: &VolumeId, size: Bytes, content: Content, _: &Stop) -> Result<()> {
        let report = self.group.read().await?;
        if self.group.existing(&report, id)?.size >= size {
            return Ok(());
        }
        if content == Content::Block && !self.pool_in(&report)?.zeroes_new_chunks() {
            let problem =
                format!("a block volume would gain old data; run `lvchange --zero y {}`", self.group.path(&self.name));
            return Err(Error::CannotGrow { volume: id.to_string(), problem });
        }
        self.group.lvextend(id, size).run().await.map(drop)
    }

    async fn remove(&self, id: &VolumeId, _: &Stop) -> Result<bool> {
        let report = self.group.read().await?;
        self.group.drop_cut(&report, id).await?;
        self.group.remove_if_there(&report, &id.to_string()).await
    }

    /// A group's sources are suspended. Asked for a thin snapshot of a suspended LV, LVM records it without
    /// telling the pool, and the two disagree from then on. A copy-on-write snapshot has no such trouble.
    fn copying(&self, apart: bool) -> Copying {
        if apart { Copying::ThroughSnapshot } else { Copying::Shared }
    }

    async fn fill(&self, source: &VolumeId, id: &VolumeId, size: Bytes, content: Content, stop: &Stop) -> Result<()> {
        // Zeros can be left out only if the pool clears each chunk that it hands out. Upkeep sees to that, but may fail.
        if !self.pool_in(&self.group.read().await?)?.zeroes_new_chunks() {
            return self.group.fill_over_residue(source, id, size, content, stop).await;
        }
        let stop = stop.clone();
        self.group
            .fill(source, id, move |source, target, length| copy::device_to_blank(source, target, length, &stop))
            .await
    }

    async fn tidy(&self, id: &VolumeId) -> Result<()> {
        self.group.drop_cut(&self.group.read().await?, id).await
    }

    async fn cut(&self, cut: &Cut) -> Result<()> {
        if cut.copying == Copying::ThroughSnapshot && !cut.split {
            return self.group.cut(cut).await;
        }
        let source = cut.source.clone();
        if blocking(move || Ok(Device::find(&source)?.is_some_and(|device| device.is_suspended()))).await? {
            return Err(Error::Busy { volume: cut.source.to_string(), with: "something has suspended its device" });
        }
        if cut.split {
            return self.group.cut(cut).await;
        }
        self.group.lvcreate(&cut.label).args(["--snapshot", &self.group.path(&cut.source)]).run().await?;
        // Here and not later, while the room for it is still reserved.
        let id = &cut.label.volume_id;
        if id.key().kind.is_snapshot() { Ok(()) } else { self.grow(id, cut.size, cut.content, &cut.stop).await }
    }
}

impl ThinPool {
    fn pool_in<'a>(&self, report: &'a Report) -> Result<&'a Volume> {
        let Self { name, group, .. } = self;
        report.volume(name).filter(|lv| lv.is_thin_pool()).ok_or_else(|| Error::PoolUnusable {
            pool: locked(&self.config).name.clone(),
            problem: group.how_to_make_thin_pool(name),
        })
    }

    /// The free space of the group that the pool may take.
    pub(super) fn room_in(&self, report: &Report) -> Bytes {
        report.free.minus((self.withheld)()).round_down(report.extent)
    }

    fn trouble(&self, pool: &Volume) -> Option<String> {
        let path = self.group.path(&self.name);
        let full = [("data", pool.data_percent), ("metadata", pool.metadata_percent)]
            .into_iter()
            .find(|(_, percent)| *percent >= FULL_PERCENT)
            .map(|(part, _)| {
                format!("the {part} of thin pool {path} is over {FULL_PERCENT}% full and cannot grow; add a disk")
            });
        full.or_else(|| pool.has_failed().then(|| format!("thin pool {path} has failed; see `lvs {path}`")))
    }

    /// In a group of Cistern's own, the pool keeps the share that it was made with.
    fn growth_into_new_disks(&self, report: &Report) -> Option<[String; 3]> {
        let more = self.room_in(report).minus(report.size.times(0.1)).round_down(report.extent);
        (self.group.is_ours(report) && self.pool_in(report).is_ok() && more > Bytes(0))
            .then(|| ["--size".into(), format!("+{}", exactly(more)), self.group.path(&self.name)])
    }
}
