//! Block sinks: whatever a volume's bytes can be written to.

use std::{io, ops::Range};

use crate::host::direct::Disk;

/// A transfer's destination. All methods block. Offsets, lengths and buffers are aligned for direct I/O.
pub trait BlockSink: Send + Sync {
    fn size(&self) -> u64;

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()>;

    fn zero(&self, range: Range<u64>) -> io::Result<()>;

    /// Reads what is stored, past any cache, so that a write can be checked.
    fn read_back(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Returns once all earlier writes would survive a power cut.
    fn flush(&self) -> io::Result<()>;
}

impl BlockSink for Disk {
    fn size(&self) -> u64 {
        self.size
    }

    fn write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        Disk::write(self, bytes, offset)
    }

    fn zero(&self, range: Range<u64>) -> io::Result<()> {
        Disk::zero(self, range)
    }

    fn read_back(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.read(buffer, offset)
    }

    fn flush(&self) -> io::Result<()> {
        self.sync()
    }
}
