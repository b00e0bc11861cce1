//! How much space a pool can still give. The same figure answers GetCapacity and admits a volume.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::sys::statfs::{EXT4_SUPER_MAGIC, TMPFS_MAGIC};

use super::stack::layer::IMAGE_EXTENSION;
use crate::{
    host::{document, error::if_exists, shared_blocks::counted_more_than_once},
    model::{
        config::{Backing, Layout, PoolConfig},
        id::VolumeId,
        label::Label,
        node::Space,
        size::Bytes,
    },
};

/// Free space is rounded down to this step. It changes all the time, and an idle node should not keep reporting it.
pub const FREE_SPACE_STEP: Bytes = Bytes::mib(16);
/// Kept free beside a file pool's images, for their labels and for a state directory on the same filesystem.
pub const ROOM_FOR_STATE: Bytes = Bytes::mib(16);

/// What a file pool's images can come to hold, and how much they occupy now.
#[derive(Clone, Copy, Default)]
pub struct Images {
    pub promised: Bytes,
    pub written: Bytes,
}

impl Images {
    /// Adds up the images in `directory`. Blocks.
    pub fn measure(directory: &Path) -> io::Result<Self> {
        let kind = nix::sys::statfs::statfs(directory)?.filesystem_type();
        let shares_blocks = ![EXT4_SUPER_MAGIC, TMPFS_MAGIC].contains(&kind);
        let (mut images, mut paths, mut in_copies) = (Self::default(), Vec::new(), 0);
        for entry in fs::read_dir(directory)? {
            let (entry, path) = entry.map(|entry| (entry.metadata(), entry.path()))?;
            if path.extension().is_some_and(|extension| extension == IMAGE_EXTENSION)
                && let Some(file) = if_exists(entry)?
            {
                let occupied = Bytes(file.blocks() * 512);
                // Nothing is ever written to a snapshot.
                let is_snapshot = volume_of_file(&path).is_some_and(|id| id.is_snapshot());
                images.promised =
                    images.promised.plus(Bytes(file.len()).min(if is_snapshot { occupied } else { Bytes::MAX }));
                images.written = images.written.plus(occupied);
                in_copies += if shares_blocks && may_be_a_copy(&path) { occupied.0 } else { 0 };
                paths.push(path);
            }
        }
        if in_copies > 0 {
            // Where the filesystem cannot say which blocks are shared, all those of copies may be.
            let repeated = counted_more_than_once(paths.iter().map(PathBuf::as_path)).unwrap_or(in_copies);
            images.written = images.written.minus(Bytes(repeated));
        }
        Ok(images)
    }
}

fn may_be_a_copy(image: &Path) -> bool {
    let label = document::read::<Label>(&image.with_extension("json"));
    label.ok().flatten().is_none_or(|label| label.identity.source.is_some())
}

/// The volume that an image or a label is named after.
pub fn volume_of_file(path: &Path) -> Option<VolumeId> {
    VolumeId::parse(path.file_stem()?.to_str()?)
}

/// How much images can come to hold, given `space`: what they occupy plus what is free.
pub fn usable(space: Bytes) -> Bytes {
    space.minus(ROOM_FOR_STATE).round_down(FREE_SPACE_STEP)
}

/// The free space of the filesystem that holds `directory`. Blocks.
pub fn free_space(directory: &Path) -> io::Result<Bytes> {
    let filesystem = nix::sys::statvfs::statvfs(directory)?;
    Ok(Bytes(filesystem.blocks_available().saturating_mul(filesystem.fragment_size())))
}

/// The most that a file pool can give while the other pools on its filesystem keep their promises. Each of `others`
/// comes with the space that it has promised beyond its images. Blocks.
pub fn beside_other_files(own: &PoolConfig, others: &[(PoolConfig, Bytes)]) -> io::Result<Bytes> {
    let Backing::File { path, .. } = &own.backing else { return Ok(Bytes::MAX) };
    let (mut owed, mut spare) = (Bytes(0), own.spare);
    for (other, pending) in others {
        let Backing::File { path, .. } = &other.backing else { continue };
        // An unreadable pool reports its own problem, and must not make its neighbours unusable.
        let images = Images::measure(path).unwrap_or_default();
        // Promises are discounted only as far as both pools overprovision.
        let ratio = own.overprovision_ratio.min(other.overprovision_ratio);
        owed = owed.plus(images.promised.plus(*pending).times(1.0 / ratio).minus(images.written));
        spare = spare.max(other.spare);
    }
    // Free space is read last: a write meanwhile is then counted twice rather than not at all.
    let images = Images::measure(path)?;
    let left = usable(free_space(path)?.plus(images.written).minus(owed));
    Ok(unpromised(&PoolConfig { spare, ..own.clone() }, left, images.promised))
}

/// The space left in a pool whose volumes take space only as they are written. Each volume counts at its full size and
/// each snapshot at what it holds, so with a ratio of 1 no write can find the pool full.
pub fn unpromised(config: &PoolConfig, physical: Bytes, promised: Bytes) -> Bytes {
    promisable(config, physical).minus(promised)
}

/// How much such a pool may promise in all.
pub fn promisable(config: &PoolConfig, physical: Bytes) -> Bytes {
    physical.minus(config.spare).times(config.overprovision_ratio)
}

/// The space left in a thick pool. Striped and mirrored volumes need the same room on several disks, so the smallest of
/// the disks that they would use decides. Each RAID leg also takes an extent for its metadata.
pub fn thick(layout: Layout, free_on_disks: &[Bytes], extent: Bytes, spare: Bytes) -> Space {
    let stripes = f64::from(layout.stripes);
    let room = if layout.disks() == 1 {
        free_on_disks.iter().copied().sum()
    } else {
        let mut roomiest = free_on_disks.to_vec();
        roomiest.sort_unstable_by(|a, b| b.cmp(a));
        let leg = roomiest.get(layout.disks() - 1).copied().unwrap_or_default();
        leg.minus(if layout.raid.is_some() { extent } else { Bytes(0) }).times(stripes)
    };
    Space::new(room.minus(spare), extent.times(stripes))
}

/// The most that `thick` can gain when an LV of `size` goes. The LV may lie wholly on the disk that decides.
pub fn thick_gain(layout: Layout, size: Bytes, extent: Bytes) -> Bytes {
    size.plus(if layout.raid.is_some() { extent } else { Bytes(0) }).times(layout.stripes.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::config::Raid;

    #[test]
    fn a_layouts_overhead_is_counted() {
        let available = |stripes, raid| {
            thick(Layout { stripes, raid }, &[40, 100, 80, 60].map(Bytes), Bytes(4), Bytes(0)).available.0
        };
        assert_eq!(available(1, None), 280);
        assert_eq!(available(2, None), 160);
        assert_eq!(available(1, Some(Raid::One)), 76);
        assert_eq!(available(2, Some(Raid::Ten)), 72);
        assert_eq!(available(3, Some(Raid::Ten)), 0);
    }

    #[test]
    fn the_ratio_multiplies_what_is_left_after_the_spare_and_never_goes_negative() {
        let config = PoolConfig { spare: Bytes(10), overprovision_ratio: 1.5, ..PoolConfig::embedded("/".into()) };
        assert_eq!(unpromised(&config, Bytes(110), Bytes(40)), Bytes(110));
        assert_eq!(unpromised(&config, Bytes(110), Bytes(400)), Bytes(0));
        assert_eq!(unpromised(&config, Bytes(5), Bytes(0)), Bytes(0));
    }
}
