//! md's write-intent bitmap, as each leg stores it: the regions in which legs may differ.
//!
//! A bit is set on every leg before its region is written, and cleared only while no leg is missing.

use std::{io, ops::Range};

use crate::host::{
    device_mapper::SECTOR,
    direct::{ALIGNMENT, Buffer, Disk},
};

pub const REGION: u64 = 4 << 20;
/// Where the bitmap is, behind the superblock.
const OFFSET: u64 = 4096;
const HEADER: usize = 256;
const MAGIC: &[u8] = b"bitm";
const VERSION: u32 = 4;
const SIZE_FIELD: Range<usize> = 40..48;
/// How long a region stays marked after its last write.
const LINGER_SECONDS: u32 = 5;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bitmap {
    /// The size of the volume, in bytes.
    size: u64,
    bits: Vec<u8>,
}

impl Bitmap {
    pub fn clean(size: u64) -> Self {
        Self { size, bits: vec![0; usize::try_from(size.div_ceil(REGION).div_ceil(8)).unwrap_or(usize::MAX)] }
    }

    pub fn dirty(size: u64) -> Self {
        let mut bitmap = Self::clean(size);
        bitmap.mark(0..size);
        bitmap
    }

    pub fn mark(&mut self, Range { start, end }: Range<u64>) {
        for region in start / REGION..end.min(self.size).div_ceil(REGION) {
            if let Some(byte) = usize::try_from(region / 8).ok().and_then(|index| self.bits.get_mut(index)) {
                *byte |= 1 << (region % 8);
            }
        }
    }

    /// The bytes in marked regions.
    pub fn marked(&self) -> u64 {
        self.bits.iter().map(|byte| u64::from(byte.count_ones()) * REGION).sum()
    }

    /// Adds the regions that a leg has marked.
    pub fn add_from(&mut self, leg: &Disk) -> io::Result<()> {
        let mut stored = Buffer::new(self.stored_length());
        leg.read(&mut stored, OFFSET)?;
        self.add_stored(&stored);
        Ok(())
    }

    /// `events` must be the superblock's, or md would take every region for dirty.
    pub fn write_to(&self, leg: &Disk, events: u64) -> io::Result<()> {
        leg.write(&self.stored(events), OFFSET)
    }

    fn add_stored(&mut self, stored: &[u8]) {
        let sectors = stored[SIZE_FIELD].try_into().map_or(0, u64::from_le_bytes);
        // The leg's bitmap is from before any growth, and says nothing past its own end.
        let theirs = if stored.starts_with(MAGIC) { sectors.saturating_mul(SECTOR) } else { 0 };
        let covered = Self::dirty(theirs.min(self.size));
        for ((own, stored), covered) in self.bits.iter_mut().zip(&stored[HEADER..]).zip(covered.bits) {
            *own |= stored & covered;
        }
    }

    fn stored(&self, events: u64) -> Buffer {
        let region = u32::try_from(REGION).unwrap_or(u32::MAX);
        // No bit has been cleared at these events, which makes md resync every marked region of a leg that returns.
        let (uuid, events_cleared, state) = ([0; 16], 0_u64, 0_u32);
        let header = [
            MAGIC,
            &VERSION.to_le_bytes(),
            &uuid,
            [events, events_cleared, self.size / SECTOR].map(u64::to_le_bytes).as_flattened(),
            [state, region, LINGER_SECONDS].map(u32::to_le_bytes).as_flattened(),
        ]
        .concat();
        let mut stored = Buffer::new(self.stored_length());
        stored[..header.len()].copy_from_slice(&header);
        stored[HEADER..][..self.bits.len()].copy_from_slice(&self.bits);
        stored
    }

    fn stored_length(&self) -> usize {
        (HEADER + self.bits.len()).next_multiple_of(ALIGNMENT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_marks_every_region_that_it_touches() {
        let mut bitmap = Bitmap::clean(10 * REGION);
        bitmap.mark(REGION - 1..REGION + 1);
        bitmap.mark(9 * REGION..99 * REGION);
        assert_eq!((&bitmap.bits[..], bitmap.marked()), (&[0b11, 0b10][..], 3 * REGION));
    }

    #[test]
    fn a_legs_bitmap_counts_up_to_its_own_size_and_zeros_mark_nothing() {
        let (mut grown, mut stored) = (Bitmap::clean(20 * REGION), Bitmap::clean(3 * REGION).stored(1));
        grown.add_stored(&[0; ALIGNMENT]);
        assert_eq!(grown.marked(), 0);
        stored[HEADER..].fill(0xfd);
        grown.add_stored(&stored);
        assert_eq!(grown.bits, [0b101, 0, 0]);
    }
}
