//! The units in which a volume is read, compared and sent.

use std::{io, ops::Range, sync::Arc, sync::LazyLock};

use ring::digest::{Digest, SHA256, digest};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::Digests;
use crate::host::direct::{Buffer, Disk};

/// What has one digest, and is left out if it is all zeros. It is the smallest chunk that a thin pool has.
pub const CHUNK: usize = 64 << 10;
/// The most that is read at once, or sent in one piece.
pub const PIECE: usize = 1 << 20;
pub const DIGEST: usize = 32;

pub static ZEROS: [u8; CHUNK] = [0; CHUNK];

pub fn is_zeros(chunk: &[u8]) -> bool {
    chunk == &ZEROS[..chunk.len()]
}

pub fn digest_of(chunk: &[u8]) -> Digest {
    static OF_ZEROS: LazyLock<Digest> = LazyLock::new(|| digest(&SHA256, &ZEROS));
    if chunk == ZEROS { *OF_ZEROS } else { digest(&SHA256, chunk) }
}

/// Reads `range` piece by piece, and gives `take` each with its offset.
pub fn read_each(
    disk: &Disk,
    buffer: &mut Buffer,
    range: Range<u64>,
    mut take: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    for offset in range.clone().step_by(PIECE) {
        let piece = &mut buffer[..usize::try_from(range.end - offset).map_or(PIECE, |left| left.min(PIECE))];
        disk.read(piece, offset)?;
        take(offset, piece)?;
    }
    Ok(())
}

/// They are read a little ahead of their use, and so always before the transfer writes there.
/// A chunk that cannot be read gets a digest that nothing has, and is therefore written anew.
pub fn digests_of(disk: Arc<Disk>, range: Range<u64>) -> Digests {
    let (sender, receiver) = mpsc::channel(16);
    tokio::task::spawn_blocking(move || {
        let mut buffer = Buffer::new(PIECE);
        for start in range.clone().step_by(PIECE) {
            let (piece, mut digests) = (start..range.end.min(start + PIECE as u64), Vec::new());
            let read = read_each(&disk, &mut buffer, piece.clone(), |_, bytes| {
                bytes.chunks(CHUNK).for_each(|chunk| digests.extend(digest_of(chunk).as_ref()));
                Ok(())
            });
            if read.is_err() {
                digests = vec![0; piece.step_by(CHUNK).count() * DIGEST];
            }
            if sender.blocking_send(digests).is_err() {
                return;
            }
        }
    });
    Box::pin(ReceiverStream::new(receiver))
}
