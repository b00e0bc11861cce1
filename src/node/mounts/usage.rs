//! How full a mounted volume is. It starts no process and does not wait for the volume's lock.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::actual::Actual;
use crate::{
    host::{device::Device, mount_table},
    model::{
        error::{Error, IoContext, Result},
        size::Bytes,
    },
    node::Node,
};

const DEADLINE: Duration = Duration::from_secs(10);

pub enum Usage {
    Block { size: Bytes },
    Filesystem { bytes: Count, inodes: Count },
}

pub struct Count {
    pub total: u64,
    pub used: u64,
    pub available: u64,
}

impl Node {
    pub async fn usage(self: &Arc<Self>, volume: String, path: PathBuf) -> Result<Usage> {
        let probe = self.probes.acquire(&volume).await?;
        let what = format!("reading the usage of volume {volume}");
        let measured = self.on_host(move |node| {
            let _probe = probe;
            let (actual, path) = (Actual::read(&volume, &node.ledger)?, mount_table::resolve(&path)?);
            let not_mounted = || Error::NotMounted { volume: volume.clone(), path: path.display().to_string() };
            let mount = actual.mount_at(&path).ok_or_else(not_mounted)?;
            if mount.is_device_node() {
                return Ok(Usage::Block { size: Device::of(mount).ok_or_else(not_mounted)?.size()? });
            }
            let stats = nix::sys::statvfs::statvfs(&path).doing(format_args!("measure {}", path.display()))?;
            let count = |total: u64, free: u64, available: u64, unit: u64| Count {
                total: total.saturating_mul(unit),
                used: total.saturating_sub(free).saturating_mul(unit),
                available: available.saturating_mul(unit),
            };
            Ok(Usage::Filesystem {
                bytes: count(stats.blocks(), stats.blocks_free(), stats.blocks_available(), stats.fragment_size()),
                inodes: count(stats.files(), stats.files_free(), stats.files_available(), 1),
            })
        });
        tokio::time::timeout(DEADLINE, measured).await.map_err(|_| Error::Timeout { what, limit: DEADLINE })?
    }
}
