//! `cistern doctor`'s check of a volume group, which creates and changes nothing.

use super::{group::VolumeGroup, report::Report, vg_create::check_unused};
use crate::storage::error::{Result, StorageError};

/// Describes what the agent would find or create, or fails with what is wrong.
pub async fn examine_group(group: &VolumeGroup, thin_pool: Option<&str>, disks_needed: usize) -> Result<String> {
    let (name, devices) = (&group.name, group.devices());
    let unusable = |problem: String| Err(StorageError::PoolUnusable { pool: name.clone(), problem });
    let Some(report) = Report::read(&group.lvm, name).await? else {
        if devices.is_empty() {
            return unusable(group.how_to_make());
        }
        for device in &devices {
            check_unused(name, device).await?;
        }
        return Ok(format!("volume group {name} will be made from its devices"));
    };
    if let Some(problem) = group.missing_disk(&report) {
        return unusable(problem);
    }
    match thin_pool.map(|pool| (pool, report.volume(pool).filter(|lv| lv.is_thin_pool()))) {
        Some((pool, None)) if !group.is_ours(&report) => unusable(group.how_to_make_thin_pool(pool)),
        Some((pool, Some(lv))) if lv.has_failed() => unusable(format!("thin pool {pool} has failed; see `lvs {name}`")),
        Some((pool, Some(lv))) => Ok(format!("thin pool {} has {}", group.path(pool), lv.size)),
        _ if report.disks.len().max(devices.len()) < disks_needed => {
            unusable(format!("its layout needs {disks_needed} disks; add some with `vgextend {name} DISK`"))
        }
        _ => Ok(format!("volume group {name} has {} free", report.free)),
    }
}
