//! Fills in the holes of a sparse file in a tar. bsdtar, which is macOS's tar, writes such files without being asked.

use std::io::{self, Read};

use tar_core::SparseEntry;

/// Reads as the whole file, given the parts of it that the archive stores.
pub struct Expanded<R> {
    stored: R,
    /// The parts that are left, the last one first. One without a length marks the file's end.
    parts: Vec<SparseEntry>,
    position: u64,
}

impl<R> Expanded<R> {
    pub fn new(stored: R, mut parts: Vec<SparseEntry>, size: u64) -> io::Result<Self> {
        parts.push(SparseEntry { offset: size, length: 0 });
        if !parts.is_sorted_by(|a, b| a.offset.checked_add(a.length).is_some_and(|end| end <= b.offset)) {
            return Err(io::Error::other("the parts of this sparse file overlap, or lie beyond its end"));
        }
        parts.reverse();
        Ok(Self { stored, parts, position: 0 })
    }
}

impl<R: Read> Read for Expanded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.parts.pop_if(|part| part.offset + part.length <= self.position).is_some() {}
        let count = match self.parts.last() {
            None => 0,
            Some(part) if self.position < part.offset => {
                io::repeat(0).take(part.offset - self.position).read(buffer)?
            }
            Some(part) => (&mut self.stored).take(part.offset + part.length - self.position).read(buffer)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(parts: &[(u64, u64)], size: u64) -> io::Result<String> {
        let parts = parts.iter().map(|&(offset, length)| SparseEntry { offset, length }).collect();
        io::read_to_string(Expanded::new(&b"abc"[..], parts, size)?)
    }

    #[test]
    fn holes_are_zeros_and_a_wrong_map_is_refused() {
        assert_eq!(expand(&[(1, 2), (3, 0), (4, 1)], 7).unwrap(), "\0ab\0c\0\0");
        assert_eq!(expand(&[], 2).unwrap(), "\0\0");
        for parts in [[(0, 2), (1, 1)], [(0, 1), (6, 2)], [(0, 1), (u64::MAX, 2)]] {
            assert!(expand(&parts, 7).is_err(), "{parts:?}");
        }
    }
}
