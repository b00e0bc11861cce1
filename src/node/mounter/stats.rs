//! The usage and condition of a mounted volume. Reading them starts no process and does not wait for the volume's lock.

use std::{path::PathBuf, sync::Arc};

use super::{
    health::MountHealth, ledger::Ledger, probes::Probes, standing::TURNED_READ_ONLY, volume_mounts::VolumeMounts,
};
use crate::{
    host::{
        device::Device,
        error::{HostError, IoContext},
        mount_table::{self, Mount},
    },
    model::{
        health::{self, Condition},
        id::VolumeId,
        mount_key::MountKey,
        record::legs,
        size::Bytes,
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
    },
    storage::stack::layer::has_lost_its_image,
    store::cache::Index,
    work::tasks::blocking_with,
};

const IMAGE_REMOVED: &str = "its image has been removed from its pool; copy its data out before its pod stops";

pub enum Usage {
    Block { size: Bytes },
    Filesystem { bytes: Count, inodes: Count },
    Unknown,
}

impl Usage {
    /// How full a filesystem is, as `df` shows it.
    pub(super) fn percent(&self) -> Option<u8> {
        let &Self::Filesystem { bytes: Count { used, available, .. }, .. } = self else { return None };
        Some(Bytes(used).percent_of(Bytes(used).plus(Bytes(available))))
    }
}

pub struct Count {
    pub total: u64,
    pub used: u64,
    pub available: u64,
}

#[derive(Clone)]
pub struct Stats {
    pub(super) cx: Arc<NodeContext>,
    pub(super) ledger: Arc<Ledger>,
    pub(super) probes: Arc<Probes>,
    pub health: Arc<MountHealth>,
}

impl Stats {
    /// NodeGetVolumeStats.
    pub async fn usage(&self, volume: MountKey, path: PathBuf) -> Result<(Usage, Condition)> {
        let wanted = volume.clone();
        let found = blocking_with(&self.ledger, move |ledger| {
            let path = mount_table::resolve(&path)?;
            let mount = VolumeMounts::read_at(&wanted, ledger, &path, None)?.mount_at(&path).cloned();
            let mount = mount.ok_or_else(|| NodeError::NotMounted {
                volume: wanted.to_string(),
                path: path.display().to_string(),
            })?;
            let is_removed = wanted
                .own_id()
                .is_some_and(|id| Device::of(&mount).is_some_and(|device| has_lost_its_image(&device, id)));
            Ok::<_, NodeError>((mount, is_removed))
        });
        let (mount, is_removed) = found.await?;
        let what = if mount.is_nfs() { "the NFS mount" } else { "the volume" };
        let fault = is_removed
            .then(|| IMAGE_REMOVED.into())
            .or_else(|| mount.has_turned_read_only().then(|| TURNED_READ_ONLY.into()));
        let (usage, condition) = match self.probes.run(mount, measure).await {
            Ok(usage) => (usage, fault),
            Err(NodeError::Host(HostError::Timeout { limit, .. })) => {
                (Usage::Unknown, Some(format!("{what} is unreachable: no answer within {}s", limit.as_secs())))
            }
            Err(error) => (Usage::Unknown, Some(format!("{what} is broken: {error}"))),
        };
        self.health.set_condition(&volume, condition.clone());
        if let Some(percent) = usage.percent().filter(|_| volume.own_id().is_some_and(VolumeId::is_local)) {
            self.health.set_used(&volume, percent);
        }
        Ok((usage, condition.or_else(|| self.storage_condition(&volume))))
    }

    fn storage_condition(&self, volume: &MountKey) -> Condition {
        let (id, cache) = (volume.own_id()?, self.cx.store.cache());
        let record = cache.find(id)?;
        let pools = self.cx.pools.reports().borrow().clone();
        let is_here = record.replication().is_none() || record.placement.node == self.cx.name;
        health::of_damage(id, &self.cx.damage.all())
            .or_else(|| health::of_replicas(&legs::whole(&record)))
            .or_else(|| health::of_storage(&record, &pools, &cache.indexed(Index::CopiesOf(id))).filter(|_| is_here))
    }
}

pub(super) fn measure(mount: &Mount) -> Result<Usage, HostError> {
    if mount.is_device_node() {
        let device = Device::of(mount).ok_or_else(|| HostError::unreadable("its device", "it is gone"))?;
        return Ok(Usage::Block { size: Bytes(device.size()?) });
    }
    // An xfs that has shut down still answers statfs, but not stat.
    let stats =
        mount.point.metadata().and_then(|_| Ok(nix::sys::statvfs::statvfs(&mount.point)?)).doing("measure it")?;
    let count = |total: u64, free: u64, available: u64, unit: u64| Count {
        total: total.saturating_mul(unit),
        used: total.saturating_sub(free).saturating_mul(unit),
        available: available.saturating_mul(unit),
    };
    Ok(Usage::Filesystem {
        bytes: count(stats.blocks(), stats.blocks_free(), stats.blocks_available(), stats.fragment_size()),
        inodes: count(stats.files(), stats.files_free(), stats.files_available(), 1),
    })
}
