//! Which storage needs stable pages: pages that do not change while they are being written.
//!
//! Storage that checksums or mirrors data reads each page twice. A loop device with direct I/O passes down the pages of
//! the filesystem above, which may change between the two reads. Without direct I/O, the storage gets a copy.

use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::Path,
};

use nix::sys::stat::{major, minor};

/// The `statfs` types of btrfs, ZFS and bcachefs.
const CHECKSUMMING: [u32; 3] = [0x9123_683e, 0x2fc1_2fc1, 0xca45_1a4e];

/// Whether the block device at `path`, or else the filesystem that holds `path`, needs stable pages.
pub fn are_needed(path: &Path) -> io::Result<bool> {
    let file = path.metadata()?;
    if file.file_type().is_block_device() {
        return Ok(disk_needs_them(file.rdev()));
    }
    let kind = rustix::fs::statfs(path)?.f_type;
    Ok(u32::try_from(kind).is_ok_and(|kind| CHECKSUMMING.contains(&kind)) || disk_needs_them(file.dev()))
}

/// Reads the device's `stable_writes` flag. A partition uses its disk's queue.
fn disk_needs_them(number: u64) -> bool {
    let device = format!("/sys/dev/block/{}:{}", major(number), minor(number));
    ["queue", "../queue"]
        .iter()
        .find_map(|queue| fs::read_to_string(format!("{device}/{queue}/stable_writes")).ok())
        .is_some_and(|flag| flag.trim() == "1")
}
