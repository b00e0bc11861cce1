//! How full and how well a mounted volume is. It starts no process and does not wait for the volume's lock.

use std::{path::PathBuf, sync::Arc};

use super::actual::Actual;
use crate::{
    host::{
        device::Device,
        error::{HostError, IoContext},
        mount_table::{self, Mount},
    },
    model::{
        health::{self, Ailment},
        id::VolumeId,
        size::Bytes,
    },
    node::{
        Node,
        error::{NodeError, Result},
    },
    work::tasks::locked,
};

pub(super) const TURNED_READ_ONLY: &str = "the filesystem has turned read-only after an error";

pub enum Usage {
    Block { size: Bytes },
    Filesystem { bytes: Count, inodes: Count },
    Unknown,
}

pub struct Count {
    pub total: u64,
    pub used: u64,
    pub available: u64,
}

impl Node {
    pub async fn usage(self: &Arc<Self>, volume: String, path: PathBuf) -> Result<(Usage, Ailment)> {
        let wanted = volume.clone();
        let mount = self.on_host(move |node| {
            let (actual, path) = (Actual::read(&wanted, &node.ledger)?, mount_table::resolve(&path)?);
            actual
                .mount_at(&path)
                .cloned()
                .ok_or_else(|| NodeError::NotMounted { volume: wanted.clone(), path: path.display().to_string() })
        });
        let mount = mount.await?;
        let what = if mount.is_nfs() { "the NFS mount" } else { "the volume" };
        let turned_read_only = mount.has_turned_read_only().then(|| TURNED_READ_ONLY.into());
        let (usage, ailment) = match self.probes.run(mount, measure).await {
            Ok(usage) => (usage, turned_read_only),
            Err(NodeError::Host(HostError::Timeout { limit, .. })) => {
                (Usage::Unknown, Some(format!("{what} is unreachable: no answer within {}s", limit.as_secs())))
            }
            Err(error) => (Usage::Unknown, Some(format!("{what} is broken: {error}"))),
        };
        self.note_ailment(&volume, ailment.clone());
        if let Usage::Filesystem { bytes: Count { used, available, .. }, .. } = usage
            && VolumeId::parse(&volume).is_some_and(|id| id.key().kind.is_local())
        {
            locked(&self.used).insert(volume.clone(), Bytes(used).percent_of(Bytes(used).plus(Bytes(available))));
        }
        Ok((usage, ailment.or_else(|| self.storage_ailment(&volume))))
    }

    /// Passes what only this node can see on to the controller, through the node's report.
    pub(super) fn note_ailment(&self, volume: &str, ailment: Ailment) {
        self.ailments.send_if_modified(|ailments| match ailment {
            Some(ailment) => ailments.insert(volume.into(), ailment.clone()) != Some(ailment),
            None => ailments.remove(volume).is_some(),
        });
    }

    fn storage_ailment(&self, volume: &str) -> Ailment {
        let (id, cache) = (VolumeId::parse(volume)?, self.store.cache());
        let record = cache.find(&id)?;
        let pools = self.pools.reports().borrow().clone();
        health::of_storage(&record, &pools, &cache.select(health::is_broken_snapshot))
    }
}

pub(super) fn measure(mount: &Mount) -> Result<Usage> {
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
