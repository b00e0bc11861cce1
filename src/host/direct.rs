//! Direct I/O on a device or an image. The page cache is bypassed because a mounted device's cache is stale, a
//! read-back must come from the disk, and a large transfer must not evict pods' data.

use std::{
    fs::File,
    io::{self, Seek},
    ops::{Deref, DerefMut, Range},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use nix::{
    fcntl::{FallocateFlags, fallocate},
    libc,
};

use super::{device::Device, discard::discard, zero};

/// Offsets, lengths and buffer addresses must be multiples of this.
pub const ALIGNMENT: usize = 4096;

pub struct Disk {
    file: File,
    is_device: bool,
    /// Set if zeros give space back: the size of the chunks in which this thin device takes it.
    thin_chunk: Option<u64>,
    pub size: u64,
    pub sector_size: u64,
}

impl Disk {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_with(path, false)
    }

    /// Like `open_for_writing`, for a device of a thin pool that zeroes new chunks. `zero` then unmaps what it can.
    pub fn open_thin_for_writing(path: &Path) -> io::Result<Self> {
        Ok(Self {
            thin_chunk: Device::at(path).and_then(|device| device.thin_chunk()),
            ..Self::open_for_writing(path)?
        })
    }

    /// Opens a device exclusively, which fails while it is mounted.
    pub fn open_for_writing(path: &Path) -> io::Result<Self> {
        Self::open_with(path, true)
    }

    fn open_with(path: &Path, write: bool) -> io::Result<Self> {
        let device = Device::at(path);
        let exclusive = if write && device.is_some() { libc::O_EXCL } else { 0 };
        let open = |flags| File::options().read(true).write(write).custom_flags(flags | exclusive).open(path);
        let mut file = match open(libc::O_DIRECT) {
            // Some filesystems have no direct I/O. A regular file has only one cache, so buffered reads
            // are never stale.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput && device.is_none() => open(0)?,
            opened => opened?,
        };
        let size = file.seek(io::SeekFrom::End(0))?;
        let sector_size = device.as_ref().map_or(Ok(512), Device::sector_size).map_err(io::Error::other)?;
        Ok(Self { file, is_device: device.is_some(), thin_chunk: None, size, sector_size })
    }

    /// The image file; `None` for a device.
    pub fn image(&self) -> io::Result<Option<File>> {
        (!self.is_device).then(|| self.file.try_clone()).transpose()
    }

    /// Fills `buffer` from `offset`, with zeros past the end of the disk.
    pub fn read(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let held =
            usize::try_from(self.size.saturating_sub(offset)).map_or(buffer.len(), |left| left.min(buffer.len()));
        buffer[held..].fill(0);
        self.file.read_exact_at(&mut buffer[..held], offset)
    }

    pub fn write(&self, buffer: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(buffer, offset)
    }

    pub fn zero(&self, range: Range<u64>) -> io::Result<()> {
        if let Some(chunk) = self.thin_chunk {
            return self.unmap(range, chunk);
        }
        if self.is_device {
            return zero::range(&self.file, range);
        }
        let flags = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        Ok(fallocate(&self.file, flags, range.start.cast_signed(), (range.end - range.start).cast_signed())?)
    }

    /// Makes `range` read as zeros, and gives back every chunk that then holds nothing else. The kernel ignores the
    /// discard of a part of a chunk, and writing zeros there could map it.
    fn unmap(&self, Range { start, end }: Range<u64>, chunk: u64) -> io::Result<()> {
        let (before, after) = (start - start % chunk, end.next_multiple_of(chunk));
        let first = if self.is_zeros(before..start)? { before } else { start.next_multiple_of(chunk) };
        let last = if after <= self.size && self.is_zeros(end..after)? { after } else { end - end % chunk };
        if first >= last {
            return zero::range(&self.file, start..end);
        }
        discard(&self.file, first..last)?;
        let mut edges = [start..first, last..end].into_iter().filter(|edge| !edge.is_empty());
        edges.try_for_each(|edge| if self.is_zeros(edge.clone())? { Ok(()) } else { zero::range(&self.file, edge) })
    }

    fn is_zeros(&self, range: Range<u64>) -> io::Result<bool> {
        const STEP: usize = 64 << 10;
        let mut buffer = Buffer::new(STEP);
        for offset in range.clone().step_by(STEP) {
            let piece = &mut buffer[..usize::try_from(range.end - offset).map_or(STEP, |left| left.min(STEP))];
            self.read(piece, offset)?;
            if !zero::is_zeros(piece) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }
}

/// Memory that is aligned for direct I/O.
pub struct Buffer {
    bytes: Vec<u8>,
    aligned: Range<usize>,
}

impl Buffer {
    pub fn new(length: usize) -> Self {
        let bytes = vec![0; length + ALIGNMENT];
        let start = bytes.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Self { bytes, aligned: start..start + length }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.aligned.clone()]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.aligned.clone()]
    }
}
