//! Serves this node's storage to the copies that are filled from it. A request names only its own record, and
//! that says what may be read, and by which node.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;

use super::{
    Node,
    error::{NodeError, Result},
    marks::{Mark, MarkState},
    pool::NamedPool,
};
use crate::{
    host::{device::Device, direct::Disk, error::IoContext, extents::Extents, zero},
    model::{
        error::ModelError,
        id::VolumeId,
        intake::{Pass, Role},
        record::{Phase, Record},
        size::Bytes,
    },
    storage::error::StorageError,
    transfer::{
        Answers, Caller, Digests, Supplier,
        error::TransferError,
        send::{Source, send_map, send_pieces},
        wire::{MapRequest, Method, Order},
    },
    work::tasks::blocking,
};

#[async_trait]
impl Supplier for Node {
    async fn read(self: Arc<Self>, caller: Caller, order: Order, digests: Digests) -> Result<Answers, TransferError> {
        Ok(self.serve_read(caller, order, digests).await?)
    }

    async fn map(self: Arc<Self>, caller: Caller, request: MapRequest) -> Result<Answers, TransferError> {
        Ok(self.serve_map(caller, request).await?)
    }
}

impl Node {
    async fn serve_read(self: Arc<Self>, caller: Caller, order: Order, digests: Digests) -> Result<Answers> {
        let (copy, pass) = self.authorize(&caller, &order).await?;
        let from = pass.from.as_ref().ok_or_else(not_named)?;
        // The deletion of a source waits for the copies that have begun.
        let has_begun = copy.spec.source.as_ref() == Some(from) && copy.status.cut_at.is_some();
        let record = self.store.find(from).await?.filter(|record| record.spec.node == self.name);
        let record = record.filter(|record| record.is_usable() || has_begun && record.status.phase != Phase::Failed);
        let record = record.ok_or_else(|| ModelError::NoSuchVolume(from.to_string()))?;
        if pass.role == Role::Fenced {
            self.confirm_quiet(&record).await?;
        }
        let tasks = self.tasks.clone();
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
        let id = VolumeId::parse(&request.snapshot).filter(|id| id.key().kind.is_snapshot()).ok_or_else(not_named)?;
        let may_ask = |record: &Record| match &caller {
            Caller::ThisProcess => true,
            Caller::Peer(fingerprint) => record.spec.examiners.contains(fingerprint),
        };
        let record = self.store.find(&id).await?.filter(may_ask).ok_or_else(not_named)?;
        if record.spec.node != self.name || !record.is_usable() {
            return Err(ModelError::NoSuchSnapshot(request.snapshot).into());
        }
        let method = if request.base.is_empty() { Method::Whole } else { Method::Changes };
        let tasks = self.tasks.clone();
        Ok(send_map(
            tasks.finish(self.open_source(record, method, VolumeId::parse(&request.base))).await?,
            request.start,
        ))
    }
}

/// The same words for a record that does not exist, so that a stranger learns nothing.
fn not_named() -> NodeError {
    ModelError::Waiting("a record that names the caller's certificate".into()).into()
}

impl Node {
    async fn authorize(&self, caller: &Caller, order: &Order) -> Result<(Record, Pass)> {
        let id = VolumeId::parse(&order.copy).ok_or_else(not_named)?;
        let copy = self.store.find(&id).await?.filter(|copy| !copy.is_doomed()).ok_or_else(not_named)?;
        let pass = copy.due_pass().filter(|pass| pass.token == order.pass).cloned().ok_or_else(not_named)?;
        let named = match caller {
            Caller::ThisProcess => copy.spec.node == self.name,
            Caller::Peer(fingerprint) => {
                let peer = self.store.report_of(&copy.spec.node).await?.and_then(|report| report.peer);
                peer.is_some_and(|peer| peer.fingerprint == *fingerprint)
            }
        };
        if named { Ok((copy, pass)) } else { Err(not_named()) }
    }

    /// A staging reads the record under this lock, so none can follow.
    async fn confirm_quiet(self: &Arc<Self>, record: &Record) -> Result<()> {
        if !record.spec.fenced && record.spec.replaced_by.is_empty() {
            return Err(ModelError::in_use(record.id(), "it is not fenced").into());
        }
        let (node, id) = (self.clone(), record.id().clone());
        let lock = self.locks.acquire(&id.to_string()).await?;
        let release = async move {
            let _lock = lock;
            node.release_unused(&id).await
        };
        self.tasks.finish(release).await
    }

    async fn open_source(self: Arc<Self>, record: Record, method: Method, base: Option<VolumeId>) -> Result<Source> {
        let (pool, id) = (&self.pools.of(&record)?, record.id());
        let path = pool.storage.locate(id).await?;
        let disk = open(id.clone(), path.clone(), Disk::open).await?;
        let blank = self.is_blank(pool, id).await?;
        let extents = match (method, Device::at(&path).filter(|_| pool.storage.tracks_changes()), base) {
            (Method::Whole | Method::Compare, ..) => Some(self.allocated(pool, &disk, &path).await?),
            // A full copy shares no chunk with its base, so the pool would list every chunk as changed.
            (Method::Changes, ..) if record.spec.serves.is_some() && Self::suspends_source_of(&record) => None,
            (Method::Changes, Some(device), Some(base)) => self.changes(pool, &device, &base, blank).await?,
            (Method::Changes, ..) => None,
        };
        Ok(Source { disk, extents, blank, stop: self.stop_at_shutdown() })
    }

    pub(super) async fn allocated(&self, pool: &NamedPool, disk: &Disk, path: &Path) -> Result<Extents> {
        let found = match Device::at(path).filter(|_| pool.storage.tracks_changes()) {
            Some(device) => self.maps.extents(&device, None).await?,
            None => disk.image().doing("open the image")?.map(Extents::Sparse),
        };
        Ok(found.unwrap_or(Extents::All))
    }

    async fn changes(&self, pool: &NamedPool, of: &Device, base: &VolumeId, blank: bool) -> Result<Option<Extents>> {
        let path = match pool.storage.locate(base).await {
            Err(StorageError::Model(ModelError::NoSuchVolume(_))) => return Ok(None),
            path => path?,
        };
        let _base = open(base.clone(), path.clone(), Disk::open).await?;
        // What counts as zeros is not what the metadata describes.
        if blank && !self.is_blank(pool, base).await? {
            return Ok(None);
        }
        Ok(self.maps.extents(of, Device::at(&path).as_ref()).await?)
    }

    /// As before mkfs, a blank mark must be borne out by the bytes.
    async fn is_blank(&self, pool: &NamedPool, id: &VolumeId) -> Result<bool> {
        let is_unused = |mark: &Mark| matches!(mark.state, MarkState::Blank | MarkState::Formatting);
        let Some(mark) = self.marks.read(id).await?.filter(is_unused) else { return Ok(false) };
        let Some(stored) = pool.storage.find(id).await?.filter(|stored| stored.nonce == mark.nonce) else {
            return Ok(false);
        };
        let path = pool.storage.locate(id).await?;
        let probe = move || {
            File::open(path).and_then(|file| zero::edges_are_blank(&file, stored.size.0)).doing("read the source")
        };
        Ok(mark.state == MarkState::Formatting || blocking(probe).await?)
    }
}

/// The kernel reuses the names of devices, so this makes sure that it is the volume's.
pub(super) async fn open(id: VolumeId, path: PathBuf, how: fn(&Path) -> io::Result<Disk>) -> Result<Disk> {
    blocking(move || {
        let _pin = Device::at(&path).map(|device| crate::storage::stack::layer::pin(&device, &id)).transpose()?;
        Ok(how(&path).doing(format_args!("open {id}"))?)
    })
    .await
}
