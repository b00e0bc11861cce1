//! Copies an LV through a temporary snapshot: a copy-on-write one in free extents, or with no scratch room a thin one.

use std::fs::File;

use super::{
    group::{VolumeGroup, exactly},
    report::{Report, Volume},
};
use crate::{
    host::{copy, zero},
    model::{
        capability::Content,
        error::{Error, IoContext, Result},
        id::VolumeId,
        size::Bytes,
    },
    storage::Cut,
    work::{stop::Stop, tasks::blocking},
};

fn name_for(copy: &VolumeId) -> String {
    format!("{copy}-cut")
}

impl VolumeGroup {
    pub(super) async fn cut(&self, cut: &Cut) -> Result<()> {
        if cut.source.key().kind.is_snapshot() {
            return Ok(());
        }
        let _extents = self.lock_extents().await;
        let mut command =
            self.lvcreate_temporary(&name_for(&cut.label.volume_id)).args(["--snapshot", "--permission", "r"]);
        if cut.scratch > Bytes(0) {
            command = command.args(["--chunksize", "64k", "--size", &exactly(cut.scratch)]);
        }
        command.arg(self.path(&cut.source)).run().await.map(drop)
    }

    /// Gives `copy` the source as it was cut, the LV to fill, and the source's size.
    /// A source that is a snapshot never changes, and is read directly.
    pub(super) async fn fill(
        &self,
        source: &VolumeId,
        id: &VolumeId,
        copy: impl FnOnce(&File, &File, Bytes) -> std::io::Result<()> + Send + 'static,
    ) -> Result<()> {
        let name = if source.key().kind.is_snapshot() { source.to_string() } else { name_for(id) };
        let copied = async {
            let (from, to) = (self.attach(&name).await?, self.attach(id).await?);
            blocking(move || {
                let (length, target) = (from.size()?, to.open_for_writing()?);
                File::open(from.path())
                    .and_then(|source| copy(&source, &target, length))
                    .doing(format_args!("copy {from} to {to}"))
            })
            .await
        }
        .await;
        // Every read of a snapshot that has overflowed fails, so a copy that succeeded is whole.
        if copied.is_err() && self.read().await?.volume(&name).is_none_or(Volume::is_invalid_snapshot) {
            let why = "its temporary snapshot overflowed or was removed; leave more of the volume group free";
            return Err(Error::CopyLost { source_volume: source.to_string(), why });
        }
        copied
    }

    /// Fills an LV that may hold an earlier volume's bytes, so that none of them shows.
    pub(super) async fn fill_over_residue(
        &self,
        source: &VolumeId,
        id: &VolumeId,
        size: Bytes,
        content: Content,
        stop: &Stop,
    ) -> Result<()> {
        let stop = stop.clone();
        let copy = move |source: &File, target: &File, length: Bytes| {
            copy::device(source, target, length, &stop)?;
            let from = if content == Content::Block { length.0 } else { zero::edges(size)[1].start.max(length.0) };
            zero::fill(target, std::slice::from_ref(&(from..size.0)), &stop)
        };
        self.fill(source, id, copy).await
    }

    pub(super) async fn drop_cut(&self, report: &Report, id: &VolumeId) -> Result<()> {
        self.remove_if_there(report, &name_for(id)).await.map(drop)
    }
}
