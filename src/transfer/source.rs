//! Block sources: whatever a volume's bytes can be read from.

use std::{ops::Range, pin::Pin};

use async_trait::async_trait;
use futures::{Stream, StreamExt};

use super::{
    error::{Result, TransferError},
    wire::{Header, Method, answer::Body},
};

/// A stream in which each item holds the digests of the next few chunks.
pub type Digests = Pin<Box<dyn Stream<Item = Vec<u8>> + Send>>;

/// A source's answers. The first error ends the stream.
pub type Answers = Pin<Box<dyn Stream<Item = Result<Body>> + Send>>;

/// The bytes of one volume or snapshot, at one point in time.
#[async_trait]
pub trait BlockSource: Send + Sync {
    /// Answers with a header, and then with pieces that cover `range` in order. Only `Method::Compare` reads `digests`,
    /// which are those of what the reader has already.
    async fn read(&self, method: Method, range: Range<u64>, digests: Digests) -> Result<Answers>;
}

pub async fn header_of(answers: &mut Answers) -> Result<Header> {
    match answers.next().await.transpose()? {
        Some(Body::Header(header)) => Ok(header),
        _ => Err(TransferError::Damaged("it does not begin with a header".into())),
    }
}
