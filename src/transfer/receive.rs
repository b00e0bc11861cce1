//! The receiving side of a transfer: checks each piece, and writes it to a block sink.

use std::{ops::Range, sync::Arc};

use prost::Message;

use super::{
    chunks::{PIECE, read_each},
    error::{Result, TransferError},
    sink::BlockSink,
    wire::{Method, Piece, piece::Kind},
};
use crate::{
    host::{direct::Buffer, error::IoContext, zero::is_zeros},
    model::{intake::Progress, size::Bytes},
};

pub struct Receiver {
    pub sink: Arc<dyn BlockSink>,
    pub method: Method,
    /// Whether the sink reads as zeros wherever nothing has been written.
    pub is_clean: bool,
    /// Whether every write is read back and compared.
    pub verifies: bool,
    pub progress: Progress,
    buffer: Buffer,
}

impl Receiver {
    pub fn new(sink: Arc<dyn BlockSink>, method: Method, progress: Progress) -> Self {
        Self { sink, method, is_clean: false, verifies: false, progress, buffer: Buffer::new(PIECE) }
    }

    pub fn is_complete(&self) -> bool {
        self.progress.offset.0 == self.sink.size()
    }

    /// Checks and applies the next piece, and advances `progress`. Blocks.
    pub fn take(&mut self, piece: &Piece) -> Result<()> {
        let (start, length) = (self.progress.offset.0, piece.length);
        if piece.offset != start || length > self.sink.size().saturating_sub(start) {
            return Err(TransferError::Damaged(format!(
                "{length} bytes at {} came where {start} was next",
                piece.offset
            )));
        }
        let kind =
            Kind::try_from(piece.kind).map_err(|_| TransferError::Damaged("a piece is of an unknown kind".into()))?;
        match (kind, self.method) {
            (Kind::Data, _) => self.write(piece)?,
            (Kind::Zeros | Kind::Skipped, Method::Whole) if self.is_clean => {}
            (Kind::Zeros, _) | (Kind::Skipped, Method::Whole) => self.zero(start..start + length)?,
            (Kind::Same, Method::Compare) | (Kind::Skipped, Method::Changes) => {}
            _ => return Err(TransferError::Damaged(format!("the piece at {start} does not fit what was asked for"))),
        }
        let progress = &mut self.progress;
        progress.offset = Bytes(start + length);
        progress.read = progress.read.plus(Bytes(if kind == Kind::Skipped { 0 } else { length }));
        progress.sent = progress.sent.plus(Bytes(piece.encoded_len() as u64));
        Ok(())
    }

    fn write(&mut self, Piece { offset, length, data, crc32, .. }: &Piece) -> Result<()> {
        if data.len() > PIECE || data.len() as u64 != *length {
            return Err(TransferError::Damaged(format!("the piece at {offset} has the wrong length")));
        }
        let aligned = &mut self.buffer[..data.len()];
        aligned.copy_from_slice(data);
        if crc32fast::hash(aligned) != *crc32 {
            return Err(TransferError::Damaged(format!("the piece at {offset} fails its checksum")));
        }
        self.sink.write(aligned, *offset).doing("write the copy")?;
        if self.verifies {
            aligned.fill(0);
            self.sink.read_back(aligned, *offset).doing("read the copy back")?;
            if aligned != data {
                return Err(TransferError::Damaged(format!("what was written at {offset} reads back differently")));
            }
        }
        Ok(())
    }

    fn zero(&mut self, range: Range<u64>) -> Result<()> {
        self.sink.zero(range.clone()).doing("zero the copy")?;
        if !self.verifies {
            return Ok(());
        }
        let mut all_zeros = true;
        let look = |_, bytes: &[u8]| {
            all_zeros &= is_zeros(bytes);
            Ok(())
        };
        read_each(|bytes, offset| self.sink.read_back(bytes, offset), &mut self.buffer, range.clone(), look)
            .doing("read the copy back")?;
        if all_zeros {
            Ok(())
        } else {
            Err(TransferError::Damaged(format!("what was zeroed at {} reads back differently", range.start)))
        }
    }
}
