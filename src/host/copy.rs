//! Copies the bytes of a file or a device, without filling in its holes.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use rustix::{
    fs::{Advice, SeekFrom, fadvise, ioctl_ficlone, seek},
    io::Errno,
};

use super::zero;
use crate::work::stop::Stop;

const CHUNK: usize = 1 << 20;
/// Copied data is flushed and dropped from the page cache this often, so that a large copy does not evict pods' data.
const FLUSH_EVERY: u64 = 64 << 20;

type Step<'a> = &'a mut dyn FnMut(u64) -> io::Result<()>;

/// Makes `target` share `source`'s blocks, atomically. Returns false if the filesystem has no reflinks.
pub fn reflink(source: &File, target: &File) -> io::Result<bool> {
    match ioctl_ficlone(target, source) {
        Err(Errno::OPNOTSUPP | Errno::XDEV | Errno::INVAL | Errno::NOTTY) => Ok(false),
        cloned => Ok(cloned.map(|()| true)?),
    }
}

/// Copies a file into the empty `target`. Zeros become holes, even where the filesystem cannot report
/// the source's holes.
pub fn file(source: &File, target: &File, stop: &Stop) -> io::Result<()> {
    file_in_steps(source, target, &mut |_| stop.check())
}

/// Like `file`, but tells `step` how many bytes have been read, before they are written. Its error ends the copy.
pub fn file_in_steps(source: &File, target: &File, step: Step) -> io::Result<()> {
    let (length, mut offset) = (source.metadata()?.len(), 0);
    while offset < length {
        let start = match seek(source, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            start => start?,
        };
        let end = seek(source, SeekFrom::Hole(start))?.min(length);
        range(source, target, start..end, step, |_zeros| Ok(()))?;
        offset = end.max(start + 1);
    }
    target.set_len(length)
}

/// Copies a device onto a `target` that may hold old data, so runs of zeros are written too.
pub fn device(source: &File, target: &File, size: u64, stop: &Stop) -> io::Result<()> {
    range(source, target, 0..size, &mut |_| stop.check(), |zeros| zero::range(target, zeros))?;
    target.sync_all()
}

/// Copies a device onto a thin `target` that reads as zeros. Runs of zeros are skipped, and so take no space.
pub fn device_to_blank(source: &File, target: &File, size: u64, stop: &Stop) -> io::Result<()> {
    range(source, target, 0..size, &mut |_| stop.check(), |_zeros| Ok(()))?;
    target.sync_all()
}

fn range(
    source: &File,
    target: &File,
    range: Range<u64>,
    step: Step,
    on_zeros: impl Fn(Range<u64>) -> io::Result<()>,
) -> io::Result<()> {
    let left = |offset: u64| usize::try_from(range.end.saturating_sub(offset)).map_or(CHUNK, |left| left.min(CHUNK));
    let zeros = vec![0; left(range.start)];
    let (mut buffer, mut offset, mut flushed) = (zeros.clone(), range.start, range.start);
    while offset < range.end {
        let count = source.read_at(&mut buffer[..left(offset)], offset)?;
        step(count as u64)?;
        if count == 0 {
            // The source is in use, and has been truncated.
            break;
        }
        let end = offset + count as u64;
        if buffer[..count] == zeros[..count] {
            on_zeros(offset..end)?;
        } else {
            target.write_all_at(&buffer[..count], offset)?;
        }
        offset = end;
        if offset - flushed >= FLUSH_EVERY {
            target.sync_data()?;
            for file in [source, target] {
                fadvise(file, flushed, (offset - flushed).try_into().ok(), Advice::DontNeed)?;
            }
            flushed = offset;
        }
    }
    Ok(())
}
