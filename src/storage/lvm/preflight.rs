//! What `cistern doctor` and `cistern disks` ask of a volume group. Nothing is created or changed.

use std::path::PathBuf;

use super::{
    executor::Lvm, group::VolumeGroup, metadata_area, report::Report, thin_upkeep::chunk_size_for,
    vg_create::first_disks,
};
use crate::{
    host::error::HostError,
    model::size::Bytes,
    storage::{
        error::{Result, StorageError},
        pool_status::Examination,
    },
};

/// Describes what the agent would find or create, or fails with what is wrong.
pub async fn examine_group(group: &VolumeGroup, thin_pool: Option<&str>, disks_needed: usize) -> Result<Examination> {
    let (name, devices) = (&group.name, group.devices());
    let unusable = |problem: String| Err(StorageError::PoolUnusable { pool: name.clone(), problem });
    let Some(report) = Report::read(&group.lvm, name).await? else {
        if devices.is_empty() {
            return unusable(group.how_to_make());
        }
        let disks = first_disks(name, &devices).await?;
        let disks: Vec<_> = disks.iter().map(|disk| disk.to_string_lossy()).collect();
        return Ok(format!("volume group {name} will be made from its devices, {}", disks.join(", ")).into());
    };
    if let Some(problem) = group.missing_disk(&report) {
        return unusable(problem);
    }
    let summary = match thin_pool.map(|pool| (pool, report.volume(pool).filter(|lv| lv.is_thin_pool()))) {
        Some((pool, None)) if !group.is_ours(&report) => return unusable(group.how_to_make_thin_pool(pool)),
        Some((pool, Some(lv))) if lv.has_failed() => {
            return unusable(format!("thin pool {pool} has failed; see `lvs {name}`"));
        }
        Some((pool, Some(lv))) => format!("thin pool {} has {}", group.path(pool), lv.size),
        _ if report.disks.len().max(devices.listed().len()) < disks_needed => {
            return unusable(format!("its layout needs {disks_needed} disks; add some with `vgextend {name} DISK`"));
        }
        _ => format!("volume group {name} has {} free", report.free),
    };
    let flaws =
        thin_pool.and_then(|pool| large_chunks(&report, pool)).into_iter().chain(metadata_area::flaw(name, &report));
    Ok(Examination { summary, flaws: flaws.collect() })
}

/// The disks of a group, or none if there is no such group.
pub async fn members_of(lvm: &Lvm, group: &str) -> Result<Vec<PathBuf>> {
    match Report::read(lvm, group).await {
        Err(StorageError::Host(HostError::MissingTool { .. })) => Ok(Vec::new()),
        report => Ok(report?.map(|report| report.disks).unwrap_or_default()),
    }
}

/// What is wrong with a thin pool whose chunks are larger than they need be, and the way out.
fn large_chunks(report: &Report, pool: &str) -> Option<(String, String)> {
    let (chunk, enough) = (report.chunk_size(pool)?, chunk_size_for(report.volume(pool)?.size));
    (chunk > enough.max(Bytes(256 << 10))).then(|| {
        let text = format!(
            "its chunks have {chunk} where {enough} would do, which slows first writes and those after a snapshot"
        );
        let fix = format!(
            "LVM cannot change that; empty the pool with `cistern drain` or `cistern move`, \
             and make it again with --chunksize {}k",
            enough.0 >> 10
        );
        (text, fix)
    })
}
