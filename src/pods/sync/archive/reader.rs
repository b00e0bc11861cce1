//! Bounds how much of an archive is read, and for how long.

use std::{
    cell::Cell,
    io::{self, Read},
    time::Instant,
};

/// The most bytes in an entry's headers, which are read into memory, and after the last entry.
pub const MAX_OVERHEAD: u64 = 1 << 20;

/// Fails once more than `allowed` bytes have been read, or the deadline has passed.
pub struct LimitedReader<'a, R> {
    pub input: R,
    pub allowed: &'a Cell<u64>,
    pub deadline: Instant,
}

impl<R: Read> Read for LimitedReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() >= self.deadline {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let count = self.input.read(buffer)?;
        let left = self.allowed.get().checked_sub(count as u64);
        self.allowed
            .set(left.ok_or_else(|| io::Error::other("it has more than 1 MiB of headers or padding in one place"))?);
        Ok(count)
    }
}
