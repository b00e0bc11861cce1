//! Grows a filesystem to the size of its device.

use std::{path::PathBuf, sync::Arc};

use super::actual::Actual;
use crate::{
    host::{device::Device, filesystem, mount_table},
    model::{
        capability::Content,
        error::{Error, Result},
        id::VolumeId,
        size::{Bytes, SizeRange},
    },
    node::{Node, marks::Mark},
};

impl Node {
    /// Returns the volume's size. The agent has grown the device already.
    pub async fn expand(self: &Arc<Self>, volume: String, path: PathBuf, size: SizeRange) -> Result<Bytes> {
        self.exclusively(volume.clone(), |node| async move {
            let found = node.on_host(move |node| {
                let (actual, path) = (Actual::read(&volume, &node.ledger)?, mount_table::resolve(&path)?);
                let not_mounted = || Error::NotMounted { volume: volume.clone(), path: path.display().to_string() };
                let mount = actual.mount_at(&path).ok_or_else(not_mounted)?;
                let (Some(id), Some(device)) = (VolumeId::parse(&volume), Device::of(mount)) else { return Ok(None) };
                let filesystem = match actual.writable() {
                    _ if mount.is_device_node() => None,
                    Some(writable) => Some((Content::filesystem(&writable.fs_type)?, writable.point.clone())),
                    None => {
                        return Err(Error::wrong_use(
                            id,
                            "it is staged read-only, and grows when it is next staged for writing",
                        ));
                    }
                };
                Ok(Some((id, device.size()?, device, filesystem)))
            });
            let Some((id, actual_size, device, filesystem)) = found.await? else { return Ok(size.required) };
            if actual_size < size.required {
                let problem = format!("its device has only {actual_size}; ControllerExpandVolume comes first");
                return Err(Error::CannotGrow { volume: id.to_string(), problem });
            }
            if let Some((content, point)) = filesystem {
                node.fit_filesystem(&id, (&device, actual_size), content, &point).await?;
            }
            Ok(actual_size)
        })
        .await
    }

    /// The mark remembers the size that the filesystem was last fitted to, so most mounts start no program.
    pub(super) async fn fit_filesystem(
        &self,
        id: &VolumeId,
        (device, size): (&Device, Bytes),
        content: Content,
        point: &std::path::Path,
    ) -> Result<()> {
        let mark = self.marks.read(id).await?;
        if mark.as_ref().is_some_and(|mark| mark.fitted == Some(size)) {
            return Ok(());
        }
        filesystem::grow(device, content, point).await?;
        match mark {
            Some(mark) => self.marks.write(id, Mark { fitted: Some(size), ..mark }).await.map(drop),
            None => Ok(()),
        }
    }
}
