//! The area at the start of each disk in which LVM describes all LVs of a group. Its size is fixed when the disk is
//! added, and the smallest area limits the whole group.

use std::{
    fs::File,
    io::{Seek, SeekFrom},
    path::{Path, PathBuf},
};

use super::report::Report;
use crate::{
    host::{
        direct::{ALIGNMENT, Buffer, Disk},
        error::IoContext,
    },
    model::size::Bytes,
    storage::error::Result,
    work::tasks::blocking,
};

/// LVM's default. The area holds the metadata twice, so this is enough for about 700 volumes.
const SMALLEST: Bytes = Bytes::mib(1);
const LARGEST: Bytes = Bytes::mib(64);
/// More than the description of one LV takes, with its label and, for RAID, its legs.
const PER_VOLUME: u64 = 4096;
/// Kept free for each LV that exists, since using and deleting a volume add tags to it.
const LATER_TAGS: u64 = 32;
/// Kept free in any case, for the work on one volume.
const RESERVE: Bytes = Bytes(16 << 10);

fn size_for(disk: Bytes) -> Bytes {
    Bytes(disk.0 / 128).round_down(SMALLEST).clamp(SMALLEST, LARGEST)
}

/// The arguments of `vgcreate` or `vgextend` that give `disks` their areas. `existing` is the group's area so far.
pub(super) async fn arguments(disks: Vec<PathBuf>, existing: Bytes) -> Result<Vec<String>> {
    let size_of = |disk: &PathBuf| {
        let size = File::open(disk).and_then(|mut file| file.seek(SeekFrom::End(0)));
        size.map(Bytes).doing(format_args!("measure {}", disk.display()))
    };
    let sizes: Vec<Bytes> = blocking(move || disks.iter().map(size_of).collect::<Result<_, _>>()).await?;
    let size = size_for(sizes.into_iter().min().unwrap_or_default()).max(existing.round_down(SMALLEST));
    Ok(if size > SMALLEST { vec!["--metadatasize".into(), format!("{}m", size.0 >> 20)] } else { Vec::new() })
}

/// How many more volumes the group has room to describe.
pub(super) fn slots(report: &Report) -> u64 {
    report.metadata_free.minus(RESERVE).minus(Bytes(LATER_TAGS * report.volumes.len() as u64)).0 / PER_VOLUME
}

/// Why the group takes no new volumes, if its area is full.
pub(super) fn problem(group: &str, report: &Report) -> Option<String> {
    let problem =
        || format!("the metadata area of volume group {group} is full; delete volumes, or see `cistern doctor`");
    (slots(report) == 0).then(problem)
}

/// What is wrong with an area that is full, or too small for the group's size, and the way out.
pub(super) fn flaw(group: &str, report: &Report) -> Option<(String, String)> {
    let fitting = report.volumes.len() as u64 + slots(report) * PER_VOLUME / 1024;
    let is_small = report.metadata_area < Bytes::mib(2) && size_for(report.size) == LARGEST;
    (is_small || slots(report) == 0).then(|| {
        let text = format!("the metadata area of volume group {group} has room for only about {fitting} LVs");
        let fix = format!(
            "if you need more, add a disk with `vgextend --metadatasize 64m {group} NEW`, \
             and run `pvchange --metadataignore y OLD` for each old disk"
        );
        (text, fix)
    })
}

/// The header of the disk's area, which has the place and the checksum of the metadata and so changes with it. Empty if
/// the disk has no area at the usual place, its second page of memory. `None` if the disk cannot be read. Blocks.
pub(super) fn header(disk: &Path) -> Option<Vec<u8>> {
    const MAGIC: &[u8] = b" LVM2 x[5A%r0N*>";
    let (disk, mut block) = (Disk::open(disk).ok()?, Buffer::new(ALIGNMENT));
    for offset in [4 << 10, 16 << 10, 64 << 10] {
        disk.read(&mut block, offset).ok()?;
        if block[4..].starts_with(MAGIC) {
            return Some(block[..512].into());
        }
    }
    Some(Vec::new())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disk_gives_less_than_a_hundredth_of_itself_and_a_real_one_has_room_for_thousands() {
        let sizes = [16, 255, 1024, 8192, 4 << 20].map(|mib| size_for(Bytes::mib(mib)));
        assert_eq!(sizes, [1, 1, 8, 64, 64].map(Bytes::mib));
    }
}
