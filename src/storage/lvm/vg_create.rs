//! Creates a volume group from the disks in a pool's config. A disk that carries any signature is refused.

use std::path::{Path, PathBuf};

use super::{executor::Lvm, metadata_area, tags};
use crate::{
    model::{config::devices::Devices, size::Bytes},
    storage::{
        blank_disks::{self, signature_of},
        error::{Result, StorageError},
    },
};

/// The disks that a new group gets. Fails if a listed one is in use, or if a selector finds none.
pub(super) async fn first_disks(group: &str, devices: &Devices) -> Result<Vec<PathBuf>> {
    match devices {
        Devices::Listed(disks) => {
            for disk in disks {
                check_unused(group, disk).await?;
            }
            Ok(disks.clone())
        }
        Devices::Selected(selector) => {
            let problem = "its deviceSelector finds no blank disk; run `cistern disks` on the node to see why".into();
            let disks = Some(blank_disks::select(selector, &[]).await?).filter(|disks| !disks.is_empty());
            disks.ok_or(StorageError::PoolUnusable { pool: group.into(), problem })
        }
    }
}

pub(super) async fn create(lvm: &Lvm, name: &str, installation: &str, devices: &Devices) -> Result<()> {
    let devices = first_disks(name, devices).await?;
    let area = metadata_area::arguments(devices.clone(), Bytes(0)).await?;
    // With no --yes, LVM too refuses a disk that has gained a signature since.
    lvm.command("vgcreate")
        .args(area)
        .args(["--addtag", &tags::installation(installation), name])
        .args(&devices)
        .run()
        .await?;
    tracing::info!(volume_group = name, ?devices, "created");
    Ok(())
}

/// Fails if `device`, which is meant for the volume group `group`, carries a signature.
pub(super) async fn check_unused(group: &str, device: &Path) -> Result<()> {
    let Some(signature) = signature_of(device).await? else { return Ok(()) };
    let problem =
        format!("{} carries a signature ({signature}); wipe it yourself if it is to be used", device.display());
    Err(StorageError::PoolUnusable { pool: group.into(), problem })
}
