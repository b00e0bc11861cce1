//! Brings a volume's bytes from one pool to another, on one node or between two. `docs/transfers.md` describes it.

pub mod chunks;
pub mod client;
pub mod error;
pub mod receive;
pub mod send;
pub mod server;
#[cfg(test)]
mod tests;
pub mod tls;

use std::{pin::Pin, sync::Arc};

use async_trait::async_trait;
use futures::{Stream, StreamExt};

use self::{
    error::{Result, TransferError},
    wire::{Header, MapRequest, Order, answer::Body},
};

#[allow(clippy::all, clippy::pedantic, dead_code)]
pub mod wire {
    tonic::include_proto!("cistern.peer.v1");
}

/// Each item holds the digests of the next few chunks.
pub type Digests = Pin<Box<dyn Stream<Item = Vec<u8>> + Send>>;
/// The first error ends it.
pub type Answers = Pin<Box<dyn Stream<Item = Result<Body>> + Send>>;

#[derive(Clone, PartialEq, Eq)]
pub enum Caller {
    ThisProcess,
    /// By the fingerprint of the certificate whose key it has shown that it holds.
    Peer(String),
}

/// A node's storage, as those who copy from it see it. It refuses a caller that no record names.
#[async_trait]
pub trait Supplier: Send + Sync {
    async fn read(self: Arc<Self>, caller: Caller, order: Order, digests: Digests) -> Result<Answers>;

    async fn map(self: Arc<Self>, caller: Caller, request: MapRequest) -> Result<Answers>;
}

pub async fn header_of(answers: &mut Answers) -> Result<Header> {
    match answers.next().await.transpose()? {
        Some(Body::Header(header)) => Ok(header),
        _ => Err(TransferError::Damaged("it does not begin with a header".into())),
    }
}
