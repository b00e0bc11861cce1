//! A node's storage as other processes see it, and the block source that reads from it.

use std::{ops::Range, sync::Arc};

use async_trait::async_trait;

use super::{
    error::Result,
    source::{Answers, BlockSource, Digests},
    wire::{MapRequest, Method, Order},
};
use crate::model::id::VolumeId;

#[derive(Clone, PartialEq, Eq)]
pub enum Caller {
    ThisProcess,
    /// Another process, by the fingerprint of the certificate whose key it has proved to hold.
    Peer(String),
}

/// A node's storage, as those who copy from it see it. A caller that no record names is rejected.
#[async_trait]
pub trait PeerApi: Send + Sync {
    async fn read(self: Arc<Self>, caller: Caller, order: Order, digests: Digests) -> Result<Answers>;

    async fn map(self: Arc<Self>, caller: Caller, request: MapRequest) -> Result<Answers>;
}

/// The block source for one pass of the volume `copy`. The node looks up in that volume's record what
/// the pass may read.
pub struct PeerSource {
    pub node: Arc<dyn PeerApi>,
    pub copy: VolumeId,
    /// The token of the pass.
    pub pass: String,
}

#[async_trait]
impl BlockSource for PeerSource {
    async fn read(&self, method: Method, range: Range<u64>, digests: Digests) -> Result<Answers> {
        let (copy, pass) = (self.copy.to_string(), self.pass.clone());
        let order = Order { copy, pass, method: method.into(), start: range.start, end: range.end };
        self.node.clone().read(Caller::ThisProcess, order, digests).await
    }
}
