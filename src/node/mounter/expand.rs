//! Grows a mounted filesystem to the size of its device.

use std::{path::PathBuf, sync::Arc};

use super::{
    ledger::Ledger,
    volume_mounts::{any_mount_of, with_mounts},
};
use crate::{
    host::{device::Device, mount_table},
    model::{
        capability::Content, error::ModelError, id::VolumeId, mount_key::MountKey, size::Bytes, size_range::SizeRange,
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        marks::{Marks, mark::Mark},
    },
    storage::{filesystem, replica::array::Array},
};

/// NodeExpandVolume. The reconciler has grown the device already. Returns the volume's size.
pub async fn expand(
    cx: &Arc<NodeContext>,
    ledger: &Arc<Ledger>,
    volume: MountKey,
    path: PathBuf,
    size: SizeRange,
) -> Result<Bytes> {
    let (shared, ledger) = (cx.clone(), ledger.clone());
    cx.exclusively(volume.to_string(), async move {
        expand_locked(&shared.marks, &ledger, &volume, path, size.required).await
    })
    .await
}

/// Grows a share's filesystem, which kubelet never asks for: it expands only where a claim's own pods are. A share that
/// is not mounted grows when it is staged. The caller holds the volume's lock.
pub async fn expand_share(marks: &Marks, ledger: &Arc<Ledger>, id: &VolumeId) -> Result<()> {
    let Some(point) = any_mount_of(ledger, id).await? else { return Ok(()) };
    expand_locked(marks, ledger, &id.into(), point, Bytes(0)).await.map(drop)
}

/// Grows the filesystem that is mounted at `path`, and returns its device's size. The caller holds the volume's lock.
pub(super) async fn expand_locked(
    marks: &Marks,
    ledger: &Arc<Ledger>,
    volume: &MountKey,
    path: PathBuf,
    required: Bytes,
) -> Result<Bytes> {
    let key = volume.clone();
    let found = with_mounts(ledger, volume, move |mounts| {
        let path = mount_table::resolve(&path)?;
        let not_mounted = || NodeError::NotMounted { volume: key.to_string(), path: path.display().to_string() };
        let mount = mounts.mount_at(&path).ok_or_else(not_mounted)?;
        let (Some(id), Some(device)) = (key.own_id(), Device::of(mount)) else { return Ok(None) };
        let filesystem = match mounts.writable() {
            _ if mount.is_device_node() => None,
            Some(writable) => Some((Content::filesystem(&writable.fs_type)?, writable.point.clone())),
            None => {
                let problem = "it is staged read-only, and grows when it is next staged for writing";
                return Err(ModelError::wrong_use(id, problem).into());
            }
        };
        if Bytes(device.size()?) < required && Array(id.clone()).top_device().is_some() {
            return Err(ModelError::Waiting(format!("the legs of {id} to grow")).into());
        }
        Ok(Some((id.clone(), Bytes(device.size()?), device, filesystem)))
    });
    let Some((id, size, device, filesystem)) = found.await? else { return Ok(required) };
    if size < required {
        let problem = format!("its device has only {size}; ControllerExpandVolume comes first");
        return Err(ModelError::CannotGrow { volume: id.to_string(), problem }.into());
    }
    // The mark remembers the size that the filesystem was last fitted to, so most mounts start no program.
    let mark = marks.read(&id).await?;
    if let Some((content, point)) = filesystem.filter(|_| mark.as_ref().is_none_or(|mark| mark.fitted != Some(size))) {
        filesystem::grow(&device, content, &point).await?;
        if let Some(mark) = mark {
            marks.write(&id, Mark { fitted: Some(size), ..mark }).await?;
        }
    }
    Ok(size)
}
