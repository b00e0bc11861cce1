//! Uploads a snapshot to its backup target. It reads only the snapshot, so the volume and its pods notice nothing.

use std::sync::Arc;

use super::{metering::Metering, turns::Turns};
use crate::{
    backup::{
        blocks::save::{BlockSource, save_blocks},
        bucket::Patience,
        files::save::save_files,
        meter::{Meter, Reached},
        upload::Upload,
    },
    host::{device::Device, dir::Dir, direct::Disk, error::IoContext, extents::Extents},
    model::{
        backup::{description::Description, upload::UploadStatus},
        error::ModelError,
        id::VolumeId,
        nfs::NfsDirectory,
        record::{Record, placement::Storage},
    },
    node::{
        context::NodeContext,
        disk::{allocated, changes, is_blank, open_disk},
        error::{NodeError, Result},
        group_snapshot::suspends_source_of,
        pools::pool::NamedPool,
        reconciler::intake::cancel::unless,
    },
    storage::{lvm::thin_metadata::ThinMetadata, nfs::directory},
    store::Selection,
    work::tasks::blocking,
};

pub struct Uploader {
    cx: Arc<NodeContext>,
    thin: Arc<ThinMetadata>,
    turns: Turns,
}

enum Source {
    Blocks(BlockSource),
    Files(Dir),
}

impl Uploader {
    pub fn new(cx: Arc<NodeContext>, thin: Arc<ThinMetadata>) -> Self {
        Self { cx, thin, turns: Turns::default() }
    }

    pub async fn upload(&self, record: &mut Record) -> Result<()> {
        let (cx, store) = (&self.cx, &*self.cx.store);
        let (id, order) = record.backup_id().zip(record.upload().cloned()).ok_or(ModelError::Missing("an upload"))?;
        let stop = cx.stop_for(record.id());
        let _turn = unless(&stop, self.turns.take(&order)).await?;
        let target = cx.targets.named(&order.target)?;
        let description = Description::of(record, cx.membership.refresh(store).await?.current.uid)?;
        let (source, is_base) = match &record.placement.storage {
            Storage::Nfs(nfs) => (Source::Files(self.open_directory(nfs.clone(), record.id().clone()).await?), false),
            Storage::Local { .. } => {
                let pool = cx.pools.of(record)?;
                let source = self.open_blocks(&pool, record, &description.volume).await?;
                // A full copy shares no chunk with the volume, so the pool would list every chunk as changed.
                let is_base = pool.storage.tracks_changes() && !source.blank && !suspends_source_of(record);
                (Source::Blocks(source), is_base)
            }
        };

        let UploadStatus { read, total, sent, checkpoint, .. } = *record.status.upload.clone().unwrap_or_default();
        let metering = Metering::new(Meter::new(Reached { read, total, sent, checkpoint, ..Reached::default() }));
        let (meter, time) = (metering.meter(), record.status.cut_at.unwrap_or_default());
        let work = blocking::<_, NodeError>(move || {
            let upload = Upload { session: &target.open(Patience::until(stop))?, id, description, time, meter: &meter };
            Ok(match &source {
                Source::Blocks(source) => save_blocks(upload, source),
                Source::Files(directory) => save_files(upload, directory),
            }?)
        });
        let note = |record: &mut Record, reached: &Reached| {
            if record.is_upload_due() {
                record.status.upload = Some(status_of(reached).into());
                record.status.obstacle.take_if(|_| reached.sent > sent);
            }
        };
        metering.run(store, record, work, note).await?;

        let status = UploadStatus { done: true, is_base, checkpoint: None, ..status_of(&metering.meter().reached()) };
        let finish = |record: &mut Record| {
            record.status.upload = Some(status.clone().into());
            record.status.obstacle = None;
        };
        *record = store.amend(record.id(), &finish).await?;
        tracing::info!(backup = record.handle(), read = status.read.0, sent = status.sent.0, "backed up");
        Ok(())
    }

    async fn open_directory(&self, nfs: NfsDirectory, id: VolumeId) -> Result<Dir> {
        let root = self.cx.exports.fresh_root(&nfs.export()).await?;
        blocking(move || {
            Ok(directory::open(&root, &nfs, &id)?.ok_or_else(|| ModelError::NoSuchSnapshot(id.to_string()))?)
        })
        .await
    }

    async fn open_blocks(&self, pool: &NamedPool, record: &Record, volume: &VolumeId) -> Result<BlockSource> {
        let path = pool.storage.locate(record.id()).await?;
        let disk = open_disk(record.id().clone(), path.clone(), Disk::open).await?;
        let blank = is_blank(&self.cx, pool, record.id()).await?;
        let base = match Device::at(&path).filter(|_| pool.storage.tracks_changes() && !blank) {
            Some(device) => self.changes_since_base(pool, &device, record, volume).await?,
            None => None,
        };
        let mapped = base.as_ref().map(|(_, changes)| changes.mapped_of_changed()).transpose();
        let allocated = match mapped.doing("read the pool's metadata")?.flatten() {
            Some(mapped) => mapped,
            None => allocated(&self.thin, pool, &disk, &path).await?,
        };
        Ok(BlockSource { disk, allocated, base, blank })
    }

    /// Finds the volume's latest base for this target. One that is lost or broken only means that more is read.
    async fn changes_since_base(
        &self,
        pool: &NamedPool,
        device: &Device,
        record: &Record,
        volume: &VolumeId,
    ) -> Result<Option<(VolumeId, Extents)>> {
        let copies = self.cx.store.list(Selection::CopiesOf(std::slice::from_ref(volume))).await?;
        let target = |record: &Record| record.upload().map(|upload| upload.target.clone());
        let bases = copies.iter().filter(|copy| copy.is_base() && target(copy) == target(record));
        let Some(base) = bases.max_by_key(|base| base.status.cut_at).map(Record::id) else { return Ok(None) };
        let found = changes(&self.cx, &self.thin, pool, device, base, false).await;
        let found = found.inspect_err(|error| tracing::warn!(volume = %volume, "backing up without a base: {error}"));
        Ok(found.ok().flatten().map(|changes| (base.clone(), changes)))
    }
}

fn status_of(Reached { read, total, sent, checkpoint, .. }: &Reached) -> UploadStatus {
    UploadStatus {
        read: *read,
        total: *total,
        sent: *sent,
        checkpoint: checkpoint.clone(),
        done: false,
        is_base: false,
    }
}
