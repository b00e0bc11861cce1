//! The units in which a volume is read, compared and sent.

use std::{
    io,
    ops::Range,
    sync::{Arc, LazyLock},
};

use ring::digest::{Digest, SHA256, digest};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::source::Digests;
use crate::host::{
    direct::{Buffer, Disk},
    extents::Extents,
    zero::{ZEROS, is_zeros},
};

/// The unit that has one digest, and is not sent if it is all zeros. Equal to a thin pool's smallest chunk.
pub const CHUNK: usize = ZEROS.len();
/// The most that is read at once, or sent in one piece.
pub const PIECE: usize = 1 << 20;
pub const DIGEST: usize = 32;
const DIGESTS_AT_ONCE: usize = 64;

pub fn digest_of(chunk: &[u8]) -> Digest {
    static OF_ZEROS: LazyLock<Digest> = LazyLock::new(|| digest(&SHA256, &ZEROS));
    if chunk.len() == CHUNK && is_zeros(chunk) { *OF_ZEROS } else { digest(&SHA256, chunk) }
}

/// Reads `range` piece by piece, and gives `take` each with its offset.
pub fn read_each(
    read: impl Fn(&mut [u8], u64) -> io::Result<()>,
    buffer: &mut Buffer,
    range: Range<u64>,
    mut take: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    for offset in range.clone().step_by(PIECE) {
        let piece = &mut buffer[..usize::try_from(range.end - offset).map_or(PIECE, |left| left.min(PIECE))];
        read(piece, offset)?;
        take(offset, piece)?;
    }
    Ok(())
}

/// Gives `take` every chunk of `range` in turn, and `None` for one that lies in a hole and so is not read.
pub fn each_chunk(
    disk: &Disk,
    allocated: &Extents,
    range: Range<u64>,
    mut take: impl FnMut(usize, Option<&[u8]>) -> io::Result<()>,
) -> io::Result<()> {
    let (mut buffer, mut reached, unit) = (Buffer::new(PIECE), range.start, CHUNK as u64);
    let mut advance = |data: Range<u64>| {
        let start = reached.max(data.start - (data.start - range.start) % unit);
        for offset in (reached..start.min(range.end)).step_by(CHUNK) {
            take(usize::try_from(range.end - offset).map_or(CHUNK, |left| left.min(CHUNK)), None)?;
        }
        reached = range.end.min(range.start + (data.end - range.start).next_multiple_of(unit));
        read_each(
            |bytes, offset| disk.read(bytes, offset),
            &mut buffer,
            start..reached,
            |_, bytes| bytes.chunks(CHUNK).try_for_each(|chunk| take(chunk.len(), Some(chunk))),
        )
    };
    allocated.walk(range.clone(), &mut advance)?;
    let end = range.start + (range.end - range.start).next_multiple_of(unit);
    advance(end..end)
}

/// Streams the digest of each chunk in `range`. Chunks are read a little ahead, and so always before
/// the transfer writes there. `holes_stay` is false where writing beside a hole may fill it with old
/// data; a hole then gets a digest that matches nothing.
pub fn digests_of(disk: Arc<Disk>, allocated: Extents, holes_stay: bool, range: Range<u64>) -> Digests {
    let (sender, receiver) = mpsc::channel(16);
    tokio::task::spawn_blocking(move || {
        let (mut digests, mut left) = (Vec::new(), range.end.saturating_sub(range.start));
        let read = each_chunk(&disk, &allocated, range, |length, chunk| {
            match chunk.or(holes_stay.then_some(&ZEROS[..length])) {
                Some(chunk) => digests.extend(digest_of(chunk).as_ref()),
                None => digests.extend([0; DIGEST]),
            }
            left -= length as u64;
            if left == 0 || digests.len() >= DIGESTS_AT_ONCE * DIGEST {
                sender.blocking_send(std::mem::take(&mut digests)).map_err(io::Error::other)?;
            }
            Ok(())
        });
        if let Some(error) = read.err().filter(|_| !sender.is_closed()) {
            tracing::warn!("cannot read the copy: {error}");
        }
    });
    Box::pin(ReceiverStream::new(receiver))
}
