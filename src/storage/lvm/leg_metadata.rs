//! The small LV beside each leg of a replicated volume. It has md's bitmap and none of a tenant's data.

use super::group::VolumeGroup;
use crate::{host::device::Device, model::id::VolumeId, storage::error::Result};

fn name_for(id: &VolumeId) -> String {
    format!("{id}-bitmap")
}

pub(super) async fn exists(group: &VolumeGroup, id: &VolumeId) -> Result<bool> {
    Ok(group.ours(&*group.latest().await?, name_for(id))?.is_some())
}

/// `place` has the arguments of `lvcreate` that say where the LV goes, and how large it is.
pub(super) async fn attach(group: &VolumeGroup, id: &VolumeId, place: Vec<String>) -> Result<Device> {
    let name = name_for(id);
    if !exists(group, id).await? {
        let _extents = group.lock_extents().await;
        group.lvcreate_temporary(&name).args(place).run().await?;
    }
    group.attach(name).await
}

pub(super) async fn remove(group: &VolumeGroup, id: &VolumeId) -> Result<()> {
    group.remove_if_there(&*group.read().await?, &name_for(id)).await.map(drop)
}
