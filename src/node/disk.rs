//! Opens a volume's bytes for a transfer or a backup, and finds the parts of it that hold data or have changed.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use super::{
    context::NodeContext,
    error::Result,
    marks::mark::{Mark, MarkState},
    pools::pool::NamedPool,
};
use crate::{
    host::{device::Device, direct::Disk, error::IoContext, extents::Extents, zero},
    model::{error::ModelError, id::VolumeId},
    storage::{error::StorageError, lvm::thin_metadata::ThinMetadata, stack::layer},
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

/// The ranges in which the device `of` differs from `base`. `None` if the pool cannot tell.
pub async fn changes(
    cx: &NodeContext,
    thin: &ThinMetadata,
    pool: &NamedPool,
    of: &Device,
    base: &VolumeId,
    blank: bool,
) -> Result<Option<Extents>> {
    let path = match pool.storage.locate(base).await {
        Err(StorageError::Model(ModelError::NoSuchVolume(_))) => return Ok(None),
        path => path?,
    };
    let _base = open_disk(base.clone(), path.clone(), Disk::open).await?;
    // A blank volume is sent as zeros, which the pool's metadata does not describe.
    if blank && !is_blank(cx, pool, base).await? {
        return Ok(None);
    }
    Ok(thin.extents(of, Device::at(&path).as_ref()).await?)
}

/// Whether the volume has never been formatted. As before mkfs, a blank mark must be borne out by the bytes.
pub async fn is_blank(cx: &NodeContext, pool: &NamedPool, id: &VolumeId) -> Result<bool> {
    let is_unused = |mark: &Mark| matches!(mark.state, MarkState::Blank | MarkState::Formatting);
    let Some(mark) = cx.marks.read(id).await?.filter(is_unused) else { return Ok(false) };
    let Some(stored) = pool.storage.find(id).await?.filter(|stored| stored.nonce == mark.nonce) else {
        return Ok(false);
    };
    let path = pool.storage.locate(id).await?;
    let probe =
        move || File::open(path).and_then(|file| zero::edges_are_blank(&file, stored.size.0)).doing("read the source");
    Ok(mark.state == MarkState::Formatting || blocking(probe).await?)
}

/// Opens a volume for a transfer or a restore to write. `has_residue` says that its unwritten parts may not be zeros.
pub async fn open_for_filling(pool: &NamedPool, id: &VolumeId, has_residue: bool) -> Result<(Disk, PathBuf)> {
    let path = pool.storage.locate(id).await?;
    let is_zeroing_thin = pool.storage.tracks_changes() && !has_residue;
    let open = if is_zeroing_thin { Disk::open_thin_for_writing } else { Disk::open_for_writing };
    Ok((open_disk(id.clone(), path.clone(), open).await?, path))
}

/// Fails if the source's data could be unusable on the copy's sectors. A filesystem mounts on smaller sectors than it
/// was made for. A raw volume may count in sectors, as a partition table does.
pub fn check_sectors(theirs: u64, ours: u64, is_raw: bool) -> Result<(), ModelError> {
    if theirs == ours || theirs > ours && !is_raw {
        return Ok(());
    }
    let problem = format!("its source has sectors of {theirs} bytes, and could be unusable on these of {ours}");
    Err(ModelError::invalid("pool", problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_filesystem_may_go_to_other_sectors_and_only_to_smaller_ones() {
        let sizes = [(512, 512), (4096, 512), (512, 4096)];
        let allowed = |is_raw| sizes.map(|(theirs, ours)| check_sectors(theirs, ours, is_raw).is_ok());
        assert_eq!((allowed(false), allowed(true)), ([true, true, false], [true, false, false]));
    }
}
