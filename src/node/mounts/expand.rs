//! Grows a filesystem to the size of its device.

use std::{path::PathBuf, sync::Arc};

use super::actual::Actual;
use crate::{
    host::{device::Device, mount_table},
    model::{
        capability::Content,
        error::ModelError,
        id::VolumeId,
        size::{Bytes, SizeRange},
    },
    node::{
        Node,
        error::{NodeError, Result},
        marks::Mark,
    },
    storage::filesystem,
};

impl Node {
    /// Returns the volume's size. The agent has grown the device already.
    pub async fn expand(self: &Arc<Self>, volume: String, path: PathBuf, size: SizeRange) -> Result<Bytes> {
        self.exclusively(volume.clone(), |node| async move { node.expand_locked(volume, path, size.required).await })
            .await
    }

    /// kubelet asks for this only where a claim's own pods are, and a share's filesystem is not there.
    /// The caller holds the volume's lock. One that is not mounted grows when it is staged.
    pub(in crate::node) async fn expand_share(self: &Arc<Self>, id: &VolumeId) -> Result<()> {
        let Some(point) = self.any_mount_of(id).await? else { return Ok(()) };
        self.expand_locked(id.to_string(), point, Bytes(0)).await.map(drop)
    }

    pub(super) async fn expand_locked(
        self: &Arc<Self>,
        volume: String,
        path: PathBuf,
        required: Bytes,
    ) -> Result<Bytes> {
        let found = self.on_host(move |node| {
            let (actual, path) = (Actual::read(&volume, &node.ledger)?, mount_table::resolve(&path)?);
            let not_mounted = || NodeError::NotMounted { volume: volume.clone(), path: path.display().to_string() };
            let mount = actual.mount_at(&path).ok_or_else(not_mounted)?;
            let (Some(id), Some(device)) = (VolumeId::parse(&volume), Device::of(mount)) else { return Ok(None) };
            let filesystem = match actual.writable() {
                _ if mount.is_device_node() => None,
                Some(writable) => Some((Content::filesystem(&writable.fs_type)?, writable.point.clone())),
                None => {
                    return Err(ModelError::wrong_use(
                        id,
                        "it is staged read-only, and grows when it is next staged for writing",
                    )
                    .into());
                }
            };
            Ok(Some((id, Bytes(device.size()?), device, filesystem)))
        });
        let Some((id, size, device, filesystem)) = found.await? else { return Ok(required) };
        if size < required {
            let problem = format!("its device has only {size}; ControllerExpandVolume comes first");
            return Err(ModelError::CannotGrow { volume: id.to_string(), problem }.into());
        }
        // The mark remembers the size that the filesystem was last fitted to, so most mounts start no program.
        let mark = self.marks.read(&id).await?;
        if let Some((content, point)) =
            filesystem.filter(|_| mark.as_ref().is_none_or(|mark| mark.fitted != Some(size)))
        {
            filesystem::grow(&device, content, &point).await?;
            if let Some(mark) = mark {
                self.marks.write(&id, Mark { fitted: Some(size), ..mark }).await?;
            }
        }
        Ok(size)
    }
}
