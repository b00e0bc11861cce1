//! The readers that an archive is read through.

use std::{
    collections::VecDeque,
    io::{self, Read},
    time::Instant,
};

/// Fails once the deadline has passed.
pub struct Timed<R>(pub R, pub Instant);

impl<R: Read> Read for Timed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() < self.1 { self.0.read(buffer) } else { Err(io::ErrorKind::TimedOut.into()) }
    }
}

/// Shows any number of bytes before they are read.
pub struct Lookahead<R> {
    input: R,
    ahead: VecDeque<u8>,
}

impl<R: Read> Lookahead<R> {
    pub fn new(input: R) -> Self {
        Self { input, ahead: VecDeque::new() }
    }

    /// Returns the next `count` bytes, or fewer at the end.
    pub fn peek(&mut self, count: usize) -> io::Result<&[u8]> {
        let missing = count.saturating_sub(self.ahead.len());
        io::copy(&mut (&mut self.input).take(missing as u64), &mut self.ahead)?;
        let ahead = self.ahead.make_contiguous();
        Ok(&ahead[..count.min(ahead.len())])
    }

    /// Returns whether there were that many bytes.
    pub fn skip(&mut self, count: u64) -> io::Result<bool> {
        Ok(io::copy(&mut self.take(count), &mut io::sink())? == count)
    }
}

impl<R: Read> Read for Lookahead<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.ahead.is_empty() { self.input.read(buffer) } else { self.ahead.read(buffer) }
    }
}
