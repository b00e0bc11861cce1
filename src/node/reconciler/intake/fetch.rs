//! Fetches the bytes of one pass: connects to the source, and agrees with it on what to send.

use std::{ops::Range, sync::Arc};

use futures::{StreamExt, stream};

use super::{
    cancel::{stop_for_pass, unless},
    receive::receive,
    restore::restore,
    turns::Turns,
};
use crate::{
    model::{
        capability::Content,
        error::ModelError,
        intake::{Pass, Progress},
        record::Record,
        size::Bytes,
        size_range::SizeRange,
    },
    node::{
        context::NodeContext,
        disk::{allocated, check_sectors, open_for_filling},
        error::Result,
        mounter::ledger::Ledger,
        peer_server::PeerServer,
        reconciler::{grow::grow, writes::save},
    },
    transfer::{
        chunks::digests_of,
        client::RemotePeer,
        error::TransferError,
        peer::{PeerApi, PeerSource},
        receive::Receiver,
        source::{Answers, BlockSource, Digests, header_of},
        tls::PeerIdentity,
        wire::{Header, Method},
    },
    work::stop::Stop,
};

pub struct Fetcher {
    cx: Arc<NodeContext>,
    ledger: Arc<Ledger>,
    /// Serves the sources that are on this node.
    local: Arc<PeerServer>,
    /// `None` if the node has no peer address, and so cannot prove to other nodes who it is.
    identity: Option<Arc<PeerIdentity>>,
    /// The most bytes a second that one transfer may bring to this node.
    rate: Option<Bytes>,
    turns: Turns,
}

impl Fetcher {
    pub fn new(
        ledger: Arc<Ledger>,
        local: Arc<PeerServer>,
        identity: Option<Arc<PeerIdentity>>,
        rate: Option<Bytes>,
    ) -> Self {
        Self { cx: local.cx.clone(), ledger, local, identity, rate, turns: Turns::new() }
    }

    /// Copies the pass's bytes into the volume. Returns whether the source has never been formatted. `has_residue` says
    /// that unwritten parts of the volume may not read as zeros.
    pub(super) async fn fetch(&self, record: &mut Record, pass: &Pass, has_residue: bool) -> Result<bool> {
        let stop = stop_for_pass(&self.cx, record, pass);
        if let Some(backup) = record.restoring() {
            let _turn = self.turns.take(&*self.cx.store, record, pass, &stop).await?;
            return Box::pin(restore(&self.cx, record, backup, pass, has_residue, stop.clone())).await;
        }
        let source = self.source_for(record, pass, &stop).await?;
        let _turn = self.turns.take(&*self.cx.store, record, pass, &stop).await?;

        let pool = self.cx.pools.of(record)?;
        let (disk, path) = open_for_filling(&pool, record.id(), has_residue).await?;
        let disk = Arc::new(disk);

        let progress = Progress { pass: pass.token.clone(), ..record.passes().progress().cloned().unwrap_or_default() };
        let method = match pass {
            Pass { fresh: true, .. } => Method::Whole,
            Pass { base: Some(_), .. } => Method::Changes,
            Pass { .. } => Method::Compare,
        };
        let mut receiver = Receiver::new(disk.clone(), method, progress);
        receiver.is_clean = pass.fresh && !has_residue;
        // The source of a move or a mirror may be gone before anyone reads the copy.
        receiver.verifies = record.identity.source.is_none();

        let (header, answers) = loop {
            let rest = receiver.progress.offset.0..disk.size;
            let digests = if receiver.method == Method::Compare {
                let allocated = allocated(&self.local.thin, &pool, &disk, &path).await?;
                digests_of(disk.clone(), allocated, !has_residue, rest.clone())
            } else {
                stream::empty().boxed()
            };
            match unless(&stop, begin(&*source, receiver.method, rest, digests)).await?? {
                (header, _) if header.untracked && receiver.method == Method::Changes => {
                    receiver.method = Method::Compare;
                }
                opened => break opened,
            }
        };
        check_sectors(
            header.sector_size,
            disk.sector_size,
            record.placement.storage.content() == Some(Content::Block),
        )?;
        receiver.progress.total = receiver.progress.read.plus(Bytes(header.to_read));
        receive(&*self.cx.store, self.rate, record, receiver, answers, &stop).await.map(|()| header.blank)
    }

    /// Connects to the source of the pass, after growing the volume to the source's size.
    async fn source_for(&self, record: &mut Record, pass: &Pass, stop: &Stop) -> Result<Box<dyn BlockSource>> {
        let store = &*self.cx.store;
        let from = pass.from.as_ref().ok_or(ModelError::Missing("a source"))?;
        let source = store.find(from).await?.ok_or_else(|| ModelError::NoSuchVolume(from.to_string()))?;
        if source.identity.settings.header_size() != record.identity.settings.header_size() {
            return Err(ModelError::invalid("encrypted", "the volume and its source are not encrypted alike").into());
        }
        if source.size() > record.size() {
            let wanted = SizeRange { required: source.size(), limit: None };
            let size = grow(&self.cx, &self.ledger, record, wanted, Content::Block).await?;
            let grown = |record: &mut Record| {
                if let Some(allocation) = &mut record.status.allocation {
                    allocation.size = size;
                }
            };
            save(store, record, grown).await?;
        }
        let node = self.connect(&source.placement.node, stop).await?;
        Ok(Box::new(PeerSource { node, copy: record.id().clone(), pass: pass.token.clone() }))
    }

    async fn connect(&self, node: &str, stop: &Stop) -> Result<Arc<dyn PeerApi>> {
        if node == self.cx.name {
            return Ok(self.local.clone());
        }
        let Some(identity) = &self.identity else {
            let problem = format!("the agent on node {} needs --peer-ip", self.cx.name);
            return Err(TransferError::Link { node: node.into(), problem }.into());
        };
        let report = self.cx.store.report_of(node).await?;
        Ok(unless(stop, RemotePeer::connect(identity, node, report)).await??)
    }
}

async fn begin(
    source: &dyn BlockSource,
    method: Method,
    range: Range<u64>,
    digests: Digests,
) -> Result<(Header, Answers)> {
    let mut answers = source.read(method, range, digests).await?;
    Ok((header_of(&mut answers).await?, answers))
}
