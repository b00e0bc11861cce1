//! The peer server: serves this node's storage to the copies that are filled from it, and changed blocks to the
//! controller. Runs on every node.
//!
//! A request names only its own record, and that record says what may be read, and by which node.

use std::{net::SocketAddr, sync::Arc};

use async_trait::async_trait;

use super::{
    context::NodeContext,
    disk::{allocated, changes, is_blank, open_disk},
    error::{NodeError, Result},
    group_snapshot::suspends_source_of,
    mounter::unmount::Unmounter,
};
use crate::{
    host::{device::Device, direct::Disk},
    model::{
        error::ModelError,
        id::VolumeId,
        intake::{Pass, Role},
        node::Peer,
        record::{Record, status::Phase},
        size::Bytes,
    },
    storage::lvm::thin_metadata::ThinMetadata,
    transfer::{
        error::TransferError,
        peer::{Caller, PeerApi},
        send::{DiskSource, send_map, send_pieces},
        server::Listener,
        source::{Answers, Digests},
        tls::PeerIdentity,
        wire::{MapRequest, Method, Order},
    },
};

pub struct PeerServer {
    pub(super) cx: Arc<NodeContext>,
    pub(super) unmounter: Arc<Unmounter>,
    pub(super) thin: Arc<ThinMetadata>,
}

#[async_trait]
impl PeerApi for PeerServer {
    async fn read(self: Arc<Self>, caller: Caller, order: Order, digests: Digests) -> Result<Answers, TransferError> {
        Ok(self.serve_read(caller, order, digests).await?)
    }

    async fn map(self: Arc<Self>, caller: Caller, request: MapRequest) -> Result<Answers, TransferError> {
        Ok(self.serve_map(caller, request).await?)
    }
}

impl PeerServer {
    /// Serves other nodes at `address`. Returns the node's key, and the address and fingerprint for its report.
    pub(super) async fn listen(self: Arc<Self>, address: SocketAddr) -> Result<(Arc<PeerIdentity>, Peer)> {
        let identity = PeerIdentity::generate()?;
        let listener = Listener::bind(address, &identity).await?;
        let (peer, tasks) = (listener.peer.clone(), self.cx.tasks.clone());
        listener.serve(&tasks, self);
        Ok((identity, peer))
    }

    async fn serve_read(self: Arc<Self>, caller: Caller, order: Order, digests: Digests) -> Result<Answers> {
        let (copy, pass) = self.authorize(&caller, &order).await?;
        let from = pass.from.as_ref().ok_or_else(not_named)?;
        // The deletion of a source waits for the copies that have begun.
        let has_begun = copy.identity.source.as_ref() == Some(from) && copy.status.cut_at.is_some();
        let record = self.cx.store.find(from).await?.filter(|record| record.placement.node == self.cx.name);
        let record = record.filter(|record| record.is_usable() || has_begun && record.status.phase != Phase::Failed);
        let record = record.ok_or_else(|| ModelError::NoSuchVolume(from.to_string()))?;
        if pass.role == Role::Fenced && !from.is_snapshot() {
            self.confirm_out_of_use(&record).await?;
        }
        let tasks = self.cx.tasks.clone();
        let source = tasks.finish(self.open_source(record, order.method(), pass.base)).await?;
        if order.start > order.end || order.end > Bytes::MAX.0 {
            return Err(ModelError::invalid("order", "its range is not that of a volume").into());
        }
        if source.disk.size > order.end {
            return Err(ModelError::Waiting(format!("the copy to grow to {}", Bytes(source.disk.size))).into());
        }
        Ok(send_pieces(source, &order, digests))
    }

    async fn serve_map(self: Arc<Self>, caller: Caller, request: MapRequest) -> Result<Answers> {
        let id = VolumeId::parse(&request.snapshot).filter(VolumeId::is_snapshot).ok_or_else(not_named)?;
        let may_ask = |record: &Record| match &caller {
            Caller::ThisProcess => true,
            Caller::Peer(fingerprint) => {
                record.snapshot().is_some_and(|snapshot| snapshot.examiners.contains(fingerprint))
            }
        };
        let record = self.cx.store.find(&id).await?.filter(may_ask).ok_or_else(not_named)?;
        if record.placement.node != self.cx.name || !record.is_usable() {
            return Err(ModelError::NoSuchSnapshot(request.snapshot).into());
        }
        let method = if request.base.is_empty() { Method::Whole } else { Method::Changes };
        let tasks = self.cx.tasks.clone();
        let source = tasks.finish(self.open_source(record, method, VolumeId::parse(&request.base))).await?;
        Ok(send_map(source, request.start))
    }

    /// The record and the pass that `order` names, if the caller is that record's agent.
    async fn authorize(&self, caller: &Caller, order: &Order) -> Result<(Record, Pass)> {
        let id = VolumeId::parse(&order.copy).ok_or_else(not_named)?;
        let copy = self.cx.store.find(&id).await?.filter(|copy| !copy.is_doomed()).ok_or_else(not_named)?;
        let pass = copy.passes().due().filter(|pass| pass.token == order.pass).cloned().ok_or_else(not_named)?;
        let named = match caller {
            Caller::ThisProcess => copy.placement.node == self.cx.name,
            Caller::Peer(fingerprint) => {
                let peer = self.cx.store.report_of(&copy.placement.node).await?.and_then(|report| report.peer);
                peer.is_some_and(|peer| peer.fingerprint == *fingerprint)
            }
        };
        if named { Ok((copy, pass)) } else { Err(not_named()) }
    }

    /// Fails unless the volume is fenced and no pod has it mounted. Staging reads the record under the same lock, so no
    /// mount can follow.
    async fn confirm_out_of_use(&self, record: &Record) -> Result<()> {
        if !record.is_fenced() && record.replaced_by().is_empty() {
            return Err(ModelError::in_use(record.id(), "it is not fenced").into());
        }
        let (unmounter, id) = (self.unmounter.clone(), record.id().clone());
        self.cx.exclusively(id.to_string(), async move { unmounter.release_unused(&id).await }).await
    }

    async fn open_source(
        self: Arc<Self>,
        record: Record,
        method: Method,
        base: Option<VolumeId>,
    ) -> Result<DiskSource> {
        let (pool, id) = (&self.cx.pools.of(&record)?, record.id());
        let path = pool.storage.locate(id).await?;
        let disk = open_disk(id.clone(), path.clone(), Disk::open).await?;
        let blank = is_blank(&self.cx, pool, id).await?;
        let extents = match (method, Device::at(&path).filter(|_| pool.storage.tracks_changes()), base) {
            (Method::Whole | Method::Compare, ..) => Some(allocated(&self.thin, pool, &disk, &path).await?),
            // A full copy shares no chunk with its base, so the pool would list every chunk as changed.
            (Method::Changes, ..) if record.serves().is_some() && suspends_source_of(&record) => None,
            (Method::Changes, Some(device), Some(base)) => {
                changes(&self.cx, &self.thin, pool, &device, &base, blank).await?
            }
            (Method::Changes, ..) => None,
        };
        Ok(DiskSource { disk, extents, blank, stop: self.cx.stop_at_shutdown() })
    }
}

/// The refusal of a caller that no record names. A record that does not exist gets the same words, so that the caller
/// learns nothing.
fn not_named() -> NodeError {
    ModelError::Waiting("a record that names the caller's certificate".into()).into()
}
