//! Creates a volume group from the disks in a pool's config. A disk that carries any signature is refused.

use std::path::{Path, PathBuf};

use super::{executor::Lvm, metadata_area, tags};
use crate::{
    host::command::Tool,
    model::size::Bytes,
    storage::error::{Result, StorageError},
};

const WIPEFS: Tool = Tool { program: "wipefs", package: "util-linux" };

pub(super) async fn create(lvm: &Lvm, name: &str, installation: &str, devices: &[PathBuf]) -> Result<()> {
    for device in devices {
        check_unused(name, device).await?;
    }
    let area = metadata_area::arguments(devices.into(), Bytes(0)).await?;
    // With no --yes, LVM too refuses a disk that has gained a signature since.
    lvm.command("vgcreate")
        .args(area)
        .args(["--addtag", &tags::installation(installation), name])
        .args(devices)
        .run()
        .await?;
    tracing::info!(volume_group = name, ?devices, "created");
    Ok(())
}

/// Fails if `device`, which is meant for the volume group `group`, carries a signature.
pub(super) async fn check_unused(group: &str, device: &Path) -> Result<()> {
    // Unlike blkid, wipefs tells "no signature" from "could not look".
    let found = WIPEFS.command().args(["--no-act", "--noheadings", "--output", "TYPE"]).arg(device).query().await?;
    let Some(signature) = found.split_whitespace().next() else { return Ok(()) };
    let problem =
        format!("{} carries a signature ({signature}); wipe it yourself if it is to be used", device.display());
    Err(StorageError::PoolUnusable { pool: group.into(), problem })
}
