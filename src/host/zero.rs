//! Zeroes ranges of a device, and checks that its ends are zero.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use nix::fcntl::{FallocateFlags, fallocate};

use crate::work::stop::Stop;

/// Filesystems, RAID, LVM, LUKS and partition tables all put their signatures within this distance of an end.
const EDGE: u64 = 4 << 20;

pub static ZEROS: [u8; 64 << 10] = [0; 64 << 10];

pub fn is_zeros(bytes: &[u8]) -> bool {
    bytes.as_ptr() == ZEROS.as_ptr() || bytes.chunks(ZEROS.len()).all(|part| part == &ZEROS[..part.len()])
}

pub fn edges(size: u64) -> [Range<u64>; 2] {
    let head = size.min(EDGE);
    [0..head, size.saturating_sub(EDGE).max(head)..size]
}

pub fn fill(device: &File, ranges: &[Range<u64>], stop: &Stop) -> io::Result<()> {
    const STEP: u64 = 256 << 20;
    for Range { start, end } in ranges.iter().cloned() {
        for step in 0..end.saturating_sub(start).div_ceil(STEP) {
            stop.check()?;
            range(device, start + step * STEP..end.min(start + (step + 1) * STEP))?;
        }
    }
    device.sync_all()
}

/// Zeroes one range, with the disk's own write-zeroes command where it has one.
pub fn range(device: &File, Range { start, end }: Range<u64>) -> io::Result<()> {
    let flags = FallocateFlags::FALLOC_FL_ZERO_RANGE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    Ok(fallocate(device, flags, start.cast_signed(), (end - start).cast_signed())?)
}

/// Whether both ends of the device are all zeros. This is stricter than a search for known signatures.
pub fn edges_are_blank(device: &File, size: u64) -> io::Result<bool> {
    let zeros = vec![0; 1 << 18];
    let mut buffer = zeros.clone();
    for range in edges(size) {
        for start in range.clone().step_by(zeros.len()) {
            let length = usize::try_from(range.end - start).map_or(zeros.len(), |left| left.min(zeros.len()));
            device.read_exact_at(&mut buffer[..length], start)?;
            if buffer[..length] != zeros[..length] {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_byte_at_either_end_is_noticed() {
        for size in [4096, 5 << 20, 20 << 20] {
            for offset in [0, size - 1] {
                let file = tempfile::tempfile().unwrap();
                file.set_len(size).unwrap();
                assert!(edges_are_blank(&file, size).unwrap());
                file.write_all_at(&[1], offset).unwrap();
                assert!(!edges_are_blank(&file, size).unwrap());
            }
        }
    }
}
