//! Fills a local volume from a backup.

use super::receive::explain;
use crate::{
    backup::{
        blocks::restore::restore_blocks,
        meter::{Meter, Reached},
        reading::Reading,
    },
    model::{
        backup::id::BackupId,
        capability::Content,
        error::ModelError,
        intake::{Pass, Progress},
        record::Record,
    },
    node::{
        context::NodeContext,
        disk::{check_sectors, open_for_filling},
        error::{NodeError, Result},
        reconciler::backup::{metering::Metering, source::find_backup},
    },
    work::{stop::Stop, tasks::blocking},
};

/// Returns whether the backup's volume had never been formatted.
pub(super) async fn restore(
    cx: &NodeContext,
    record: &mut Record,
    id: BackupId,
    pass: &Pass,
    has_residue: bool,
    stop: Stop,
) -> Result<bool> {
    let (session, backup) = find_backup(cx, id, stop).await?;
    let (disk, _) = open_for_filling(&*cx.pools.of(record)?, record.id(), has_residue).await?;
    let (description, is_raw) = (&backup.description, record.placement.storage.content() == Some(Content::Block));
    check_sectors(description.sector.unwrap_or(disk.sector_size), disk.sector_size, is_raw)?;
    if description.size.0 > disk.size {
        return Err(ModelError::invalid("size", format!("the backup needs {}", description.size)).into());
    }
    let Progress { offset, read, total, .. } = record.passes().progress().cloned().unwrap_or_default();
    let metering = Metering::new(Meter::new(Reached { flushed: offset, read, total, ..Reached::default() }));
    let (meter, is_blank) = (metering.meter(), description.blank);
    let work = blocking::<_, NodeError>(move || {
        Ok(restore_blocks(&Reading { session: &session, backup: &backup, meter: &meter }, &disk, !has_residue)?)
    });
    let note = |record: &mut Record, reached: &Reached| {
        if record.pass().is_some_and(|ordered| ordered.token == pass.token) && !record.is_doomed() {
            record.status.progress = Some(Progress { pass: pass.token.clone(), ..reached.as_progress() }.into());
            record.status.obstacle.take_if(|_| reached.read > read);
        }
    };
    let outcome = metering.run(&*cx.store, record, work, note).await;
    outcome.map(|()| is_blank).map_err(|error| explain(error, record))
}
