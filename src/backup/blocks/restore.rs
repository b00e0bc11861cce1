//! Writes a backup of a local volume to a disk. The disk is flushed after each window, where a restore that was cut
//! short goes on.

use std::{ops::Range, sync::Mutex};

use super::layout::{BLOCKS, LARGEST_CHUNK, offset_of};
use crate::{
    backup::{
        error::{BackupError, Result},
        reading::Reading,
        restic::{index::Entry, pack::Kind, reader::Reader, tree::Node},
    },
    host::direct::{Buffer, Disk},
    model::size::Bytes,
    work::{crash, tasks::locked},
};

/// The chunks of this much data are fetched in the order of their packs.
const WINDOW_BYTES: u64 = 1 << 30;
/// Zeros are written in steps, between which the restore can be stopped.
const ZEROING_STEP: usize = 64 << 20;

/// `is_clean` says that the disk reads as zeros wherever nothing has been written.
pub fn restore_blocks(reading: &Reading, disk: &Disk, is_clean: bool) -> Result<()> {
    let (flushed, size) = (reading.meter.reached().flushed.0, reading.backup.description.size.0.min(disk.size));
    reading.run(BLOCKS, |reader, _, blocks| {
        let mut window = Window { reading, reader, disk, is_clean, chunks: Vec::new(), bytes: 0, reached: 0, flushed };
        for span in reader.tree(blocks)?.nodes {
            for file in reader.tree(span.subtree.ok_or_else(|| misplaced(&span))?)?.nodes {
                window.add(&file, size)?;
            }
            if window.bytes >= WINDOW_BYTES {
                window.write()?;
            }
        }
        window.skip_to(disk.size)?;
        window.write()
    })
}

struct Window<'a> {
    reading: &'a Reading<'a>,
    reader: &'a Reader<'a>,
    disk: &'a Disk,
    is_clean: bool,
    /// The chunks to write, each with its offset.
    chunks: Vec<(Entry, u64)>,
    bytes: u64,
    /// The end of the last chunk or gap that has been added.
    reached: u64,
    flushed: u64,
}

impl Window<'_> {
    fn add(&mut self, file: &Node, size: u64) -> Result<()> {
        let start =
            offset_of(file).filter(|start| (self.reached..size).contains(start)).ok_or_else(|| misplaced(file))?;
        self.skip_to(start)?;
        for id in file.chunks() {
            let entry = self.reader.entry(Kind::Data, *id)?;
            let length = entry.blob.plain_length();
            if length > LARGEST_CHUNK as u64 || self.reached + length > size {
                return Err(misplaced(file));
            }
            if self.reached >= self.flushed {
                self.chunks.push((entry, self.reached));
                self.bytes += length;
            }
            self.reached += length;
        }
        if self.reached - start == file.size { Ok(()) } else { Err(misplaced(file)) }
    }

    fn skip_to(&mut self, end: u64) -> Result<()> {
        let gap: Range<u64> = std::mem::replace(&mut self.reached, end).max(self.flushed)..end;
        for start in gap.step_by(ZEROING_STEP).filter(|_| !self.is_clean) {
            self.reading.session.bucket.check_wanted()?;
            self.disk.zero(start..end.min(start + ZEROING_STEP as u64)).map_err(BackupError::io("zero the volume"))?;
        }
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        let (disk, meter, buffers) = (self.disk, self.reading.meter, Mutex::new(Vec::new()));
        self.reader.read_each(std::mem::take(&mut self.chunks), |offset, bytes| {
            let mut buffer = locked(&buffers).pop().unwrap_or_else(|| Buffer::new(LARGEST_CHUNK));
            let aligned = &mut buffer[..bytes.len()];
            aligned.copy_from_slice(bytes);
            disk.write(aligned, *offset).map_err(BackupError::io("write the volume"))?;
            meter.count(bytes.len());
            locked(&buffers).push(buffer);
            Ok(())
        })?;
        disk.sync().map_err(BackupError::io("flush the volume"))?;
        crash::point("flushing the restore");
        self.bytes = 0;
        meter.note(|reached| reached.flushed = Bytes(self.reached));
        Ok(())
    }
}

fn misplaced(node: &Node) -> BackupError {
    BackupError::damaged(format!("its entry {:?}", String::from(node.name.clone())), "it does not fit the volume")
}
