//! dm-raid's superblock. Cistern writes one for each leg whenever it assembles an array, so that the record says which
//! legs are in sync. md's own event counts can favour a former primary's stale leg, and copy it over the good one.

use std::io;

use crate::host::{
    device_mapper::SECTOR,
    direct::{ALIGNMENT, Buffer, Disk},
};

pub const EVENTS: u64 = 2;
const MAGIC: &[u8] = b"DmRd";
const HAS_EXTENDED_FIELDS: u32 = 1;
const RAID_LEVEL: u32 = 1;
/// As an offset: there is nothing left to do.
const DONE: u64 = u64::MAX;
const RECOVERY_FIELD: usize = 32;

pub struct Superblock {
    /// In bytes.
    pub size: u64,
    pub slots: u32,
    /// How many slots, from the first on, are in sync. md resyncs the marked regions of the others.
    pub in_sync: u32,
    /// Whether the legs in sync may differ in writes that were in flight at a crash.
    pub is_unclean: bool,
}

impl Superblock {
    pub fn write_to(&self, leg: &Disk, slot: u32) -> io::Result<()> {
        let Self { size, slots, in_sync, is_unclean } = *self;
        let failed = (1_u64 << slots) - (1 << in_sync);
        let (recovered, resynced) = (if slot < in_sync { DONE } else { 0 }, if is_unclean { 0 } else { DONE });
        let fields = [
            MAGIC,
            [HAS_EXTENDED_FIELDS, slots, slot].map(u32::to_le_bytes).as_flattened(),
            [EVENTS, failed, recovered, resynced].map(u64::to_le_bytes).as_flattened(),
            // The level, layout and stripe; then the same as a reshape would leave them, of which there is none.
            [RAID_LEVEL, 0, 0, 0].map(u32::to_le_bytes).as_flattened(),
            &DONE.to_le_bytes(),
            [RAID_LEVEL, 0, 0, 0].map(u32::to_le_bytes).as_flattened(),
            // The array's size, where the data starts before and after a reshape, and the leg's size.
            [size / SECTOR, 0, 0, size / SECTOR].map(u64::to_le_bytes).as_flattened(),
        ]
        .concat();
        let mut block = Buffer::new(ALIGNMENT);
        block[..fields.len()].copy_from_slice(&fields);
        leg.write(&block, 0)
    }
}

/// Whether md has finished the leg's resync. It flushes the leg before it says so.
pub fn is_recovered(leg: &Disk) -> io::Result<bool> {
    let mut block = Buffer::new(ALIGNMENT);
    leg.read(&mut block, 0)?;
    Ok(block.starts_with(MAGIC) && block[RECOVERY_FIELD..].starts_with(&DONE.to_le_bytes()))
}
