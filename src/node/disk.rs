//! Opens a volume's bytes for a transfer, and finds the parts of it that hold data.

use std::{
    io,
    path::{Path, PathBuf},
};

use super::{error::Result, pools::pool::NamedPool};
use crate::{
    host::{device::Device, direct::Disk, error::IoContext, extents::Extents},
    model::id::VolumeId,
    storage::{lvm::thin_metadata::ThinMetadata, stack::layer},
    work::tasks::blocking,
};

/// Opens `path` with `how`. The kernel reuses the names of devices, so a device is first checked to be the volume's.
pub async fn open_disk(id: VolumeId, path: PathBuf, how: fn(&Path) -> io::Result<Disk>) -> Result<Disk> {
    blocking(move || {
        let _pin = Device::at(&path).map(|device| layer::pin(&device, &id)).transpose()?;
        Ok(how(&path).doing(format_args!("open {id}"))?)
    })
    .await
}

/// The ranges of `disk`, which is at `path`, that take space in its pool.
pub async fn allocated(thin: &ThinMetadata, pool: &NamedPool, disk: &Disk, path: &Path) -> Result<Extents> {
    let found = match Device::at(path).filter(|_| pool.storage.tracks_changes()) {
        Some(device) => thin.extents(&device, None).await?,
        None => disk.image().doing("open the image")?.map(Extents::Sparse),
    };
    Ok(found.unwrap_or(Extents::All))
}
