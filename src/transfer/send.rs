//! The sending side of a transfer: reads a disk on its own thread, a few pieces ahead of the receiver.

use std::{collections::VecDeque, io, ops::Range};

use futures::{StreamExt, stream};
use tokio::{runtime::Handle, sync::mpsc};
use tokio_stream::wrappers::ReceiverStream;

use super::{
    chunks::{CHUNK, DIGEST, PIECE, digest_of, each_chunk, read_each},
    error::Result,
    source::{Answers, Digests},
    wire::{Header, Method, Order, Piece, Ranges, answer::Body, piece::Kind, ranges},
};
use crate::{
    host::{
        direct::{Buffer, Disk},
        error::IoContext,
        extents::Extents,
        zero::{ZEROS, is_zeros},
    },
    work::stop::Stop,
};

/// A run that carries no data is ended at this length, so that the other side sees progress.
const LONGEST_RUN: u64 = 64 << 20;
const RANGES_PER_ANSWER: usize = 1024;

pub struct DiskSource {
    pub disk: Disk,
    /// The ranges to send; `None` if the pool cannot tell which blocks are mapped or changed.
    pub extents: Option<Extents>,
    /// Whether the volume has never been formatted. It then counts as zeros, whatever an interrupted mkfs has left.
    pub blank: bool,
    pub stop: Stop,
}

type Emit<'a> = &'a dyn Fn(Body) -> io::Result<()>;

pub fn send_pieces(source: DiskSource, order: &Order, digests: Digests) -> Answers {
    let (within, runtime) = (order.start..order.end, Handle::current());
    let theirs =
        (order.method() == Method::Compare).then(|| ReceiverDigests { digests, held: VecDeque::new(), runtime });
    let whole = theirs.as_ref().map(|_| within.end - within.start);
    answer(source, within.clone(), whole, move |source, extents, emit| {
        let (mut runs, mut buffer) = (Runs::new(within.start, emit), Buffer::new(PIECE));
        if let Some(mut theirs) = theirs {
            each_chunk(&source.disk, extents, within, |length, chunk| {
                let chunk = chunk.filter(|_| !source.blank).unwrap_or(&ZEROS[..length]);
                let is_same = theirs.next()? == digest_of(chunk).as_ref();
                if is_same { runs.add(Kind::Same, length as u64, &[]) } else { runs.add_chunk(chunk) }
            })?;
        } else {
            extents.walk(within.clone(), |range| {
                runs.skip_to(range.start)?;
                read_each(
                    |bytes, offset| source.disk.read(bytes, offset),
                    &mut buffer,
                    range,
                    |_, bytes| {
                        bytes.chunks(CHUNK).try_for_each(|chunk| {
                            runs.add_chunk(if source.blank { &ZEROS[..chunk.len()] } else { chunk })
                        })
                    },
                )
            })?;
            runs.skip_to(within.end)?;
        }
        runs.flush()
    })
}

/// Sends the extents from `start` on. The last answer has no ranges, so that a truncated list cannot
/// pass for a whole one.
pub fn send_map(source: DiskSource, start: u64) -> Answers {
    let size = source.disk.size;
    answer(source, start..size, None, move |_, extents, emit| {
        let mut ranges = Vec::new();
        // A range that straddles `start` is sent whole.
        extents.walk(0..size, |range| {
            ranges.extend(
                (range.end > start).then(|| ranges::Range { offset: range.start, length: range.end - range.start }),
            );
            if ranges.len() < RANGES_PER_ANSWER {
                return Ok(());
            }
            emit(Body::Ranges(Ranges { ranges: std::mem::take(&mut ranges) }))
        })?;
        if !ranges.is_empty() {
            emit(Body::Ranges(Ranges { ranges }))?;
        }
        emit(Body::Ranges(Ranges::default()))
    })
}

/// Sends the header, and then whatever `rest` emits. `to_read` defaults to the total size of the extents.
fn answer(
    source: DiskSource,
    within: Range<u64>,
    to_read: Option<u64>,
    rest: impl FnOnce(&DiskSource, &Extents, Emit) -> io::Result<()> + Send + 'static,
) -> Answers {
    let header = Header {
        size: source.disk.size,
        to_read: 0,
        blank: source.blank,
        sector_size: source.disk.sector_size,
        untracked: source.extents.is_none(),
    };
    if header.untracked {
        return stream::iter([Ok(Body::Header(header))]).boxed();
    }
    let (sender, receiver) = mpsc::channel::<Result<Body>>(2);
    tokio::task::spawn_blocking(move || {
        let emit = |body| source.stop.check().and_then(|()| sender.blocking_send(Ok(body)).map_err(io::Error::other));
        let outcome = source.extents.as_ref().map_or(Ok(()), |extents| {
            let mut sum = 0;
            extents.walk(within, |range| {
                sum += range.end - range.start;
                Ok(())
            })?;
            emit(Body::Header(Header { to_read: to_read.unwrap_or(sum), ..header }))?;
            rest(&source, extents, &emit)
        });
        // Close the source before the answers end, so that the receiver can then have it removed.
        drop(source);
        if let Err(error) = outcome.doing("read the source") {
            drop(sender.blocking_send(Err(error.into())));
        }
    });
    ReceiverStream::new(receiver).boxed()
}

/// Joins neighbouring chunks of one kind into pieces.
struct Runs<'a> {
    piece: Piece,
    emit: Emit<'a>,
}

impl<'a> Runs<'a> {
    fn new(offset: u64, emit: Emit<'a>) -> Self {
        Self { piece: Piece { offset, ..Piece::default() }, emit }
    }

    fn end(&self) -> u64 {
        self.piece.offset + self.piece.length
    }

    fn skip_to(&mut self, offset: u64) -> io::Result<()> {
        while self.end() < offset {
            self.add(Kind::Skipped, LONGEST_RUN.min(offset - self.end()), &[])?;
        }
        Ok(())
    }

    fn add_chunk(&mut self, chunk: &[u8]) -> io::Result<()> {
        self.add(if is_zeros(chunk) { Kind::Zeros } else { Kind::Data }, chunk.len() as u64, chunk)
    }

    fn add(&mut self, kind: Kind, length: u64, bytes: &[u8]) -> io::Result<()> {
        let longest = if kind == Kind::Data { PIECE as u64 } else { LONGEST_RUN };
        if kind != self.piece.kind() || self.piece.length + length > longest {
            self.flush()?;
        }
        self.piece.set_kind(kind);
        self.piece.length += length;
        if kind == Kind::Data {
            self.piece.data.reserve_exact(PIECE - self.piece.data.len());
            self.piece.data.extend_from_slice(bytes);
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let next = Piece { offset: self.end(), ..Piece::default() };
        match std::mem::replace(&mut self.piece, next) {
            Piece { length: 0, .. } => Ok(()),
            piece => (self.emit)(Body::Piece(Piece { crc32: crc32fast::hash(&piece.data), ..piece })),
        }
    }
}

/// The receiver's digests, one at a time.
struct ReceiverDigests {
    digests: Digests,
    held: VecDeque<u8>,
    runtime: Handle,
}

impl ReceiverDigests {
    fn next(&mut self) -> io::Result<Vec<u8>> {
        while self.held.len() < DIGEST {
            let more = self.runtime.block_on(self.digests.next());
            self.held.extend(more.ok_or_else(|| io::Error::other("the copy's digests have ended early"))?);
        }
        Ok(self.held.drain(..DIGEST).collect())
    }
}
