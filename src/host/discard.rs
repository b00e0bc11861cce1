//! Tells a block device that a range is no longer needed.

use std::{fs::File, io, ops::Range};

use rustix::ioctl::{Opcode, Setter, ioctl, opcode};

const BLKDISCARD: Opcode = opcode::none(0x12, 119);

/// Discards `range`. What the range reads as afterwards depends on the device.
#[expect(unsafe_code, reason = "no system call but this ioctl discards a range of a block device")]
pub fn discard(device: &File, range: Range<u64>) -> io::Result<()> {
    // SAFETY: BLKDISCARD reads two u64, the start and the length, and writes nothing.
    Ok(unsafe { ioctl(device, Setter::<BLKDISCARD, [u64; 2]>::new([range.start, range.end - range.start])) }?)
}
