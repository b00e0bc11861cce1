//! The directory in which the snapshots of shares are mounted, each at `SHARE_ID/NAME`. The mounts propagate into the
//! share's server pod.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{
    host::{
        device::Device,
        error::{IoContext, if_exists},
        mount,
        mount_table::{self, MountTable},
    },
    model::{id::VolumeId, record::Record, share::snapshot_name},
    node::error::Result,
    storage::stack::{self, layer::volume_on},
    work::tasks::blocking,
};

#[derive(Clone)]
pub struct SnapshotDir(pub PathBuf);

impl SnapshotDir {
    pub(super) fn point_for(&self, share: &VolumeId, snapshot: &Record) -> PathBuf {
        self.0.join(share.to_string()).join(snapshot_name(snapshot))
    }

    /// Unmounts a snapshot, or all the snapshots of a share. The share's server closes them soon after.
    pub(super) async fn unmount(&self, id: &VolumeId) -> Result<()> {
        if !id.is_share() && !id.is_snapshot() {
            return Ok(());
        }
        for (point, snapshot) in self.mounted(id).await? {
            blocking(move || mount::clear_scratch(&point)).await?;
            stack::close(&snapshot).await?;
        }
        if !id.is_share() {
            return Ok(());
        }
        let directory = self.0.join(id.to_string());
        blocking(move || remove_with_points(&directory).doing(format_args!("remove {}", directory.display()))).await?;
        Ok(())
    }

    /// The mounts of a snapshot, or of a share's snapshots, the oldest first.
    pub(super) async fn mounted(&self, id: &VolumeId) -> Result<Vec<(PathBuf, VolumeId)>> {
        let (root, id) = (self.0.clone(), id.clone());
        blocking(move || {
            let root = mount_table::resolve(&root)?;
            let (own, table) = (root.join(id.to_string()), MountTable::read()?);
            let mounts = table.iter().filter(|mount| mount.point.starts_with(&root));
            let mut shown: Vec<_> =
                mounts.filter_map(|mount| Some((mount.point.clone(), volume_on(&Device::of(mount)?)?))).collect();
            shown.retain(|(point, snapshot)| *snapshot == id || point.starts_with(&own));
            shown.sort();
            Ok(shown)
        })
        .await
    }
}

/// Removes a share's directory, with the empty mount points that a reboot leaves in it.
fn remove_with_points(directory: &Path) -> std::io::Result<()> {
    for entry in if_exists(fs::read_dir(directory))?.into_iter().flatten() {
        fs::remove_dir(entry?.path())?;
    }
    if_exists(fs::remove_dir(directory)).map(drop)
}
