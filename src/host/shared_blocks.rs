//! How much of some files' space is blocks that they share through reflinks.

use std::{io, ops::Range, path::Path};

use fiemap::FiemapExtentFlags;

/// The bytes by which the sum of the files' allocated sizes exceeds what they occupy together.
pub fn counted_more_than_once<'a>(files: impl Iterator<Item = &'a Path>) -> io::Result<u64> {
    let mut shared = Vec::new();
    for file in files {
        for extent in super::error::if_exists(fiemap::fiemap(file))?.into_iter().flatten() {
            let extent = extent?;
            if extent.fe_flags.contains(FiemapExtentFlags::SHARED) {
                shared.push(extent.fe_physical..extent.fe_physical.saturating_add(extent.fe_length));
            }
        }
    }
    Ok(overlap(shared))
}

/// The sum of the ranges' lengths, less the length of their union.
fn overlap(mut ranges: Vec<Range<u64>>) -> u64 {
    ranges.sort_unstable_by_key(|range| range.start);
    let (mut total, mut reached) = (0, 0);
    for Range { start, end } in ranges {
        total += end.min(reached).saturating_sub(start);
        reached = reached.max(end);
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_block_counts_once_for_every_file_after_the_first() {
        assert_eq!(overlap(vec![0..10, 20..30]), 0);
        assert_eq!(overlap(vec![0..10, 0..10, 0..10]), 20);
        assert_eq!(overlap(vec![5..20, 0..10, 6..8]), 7);
    }
}
