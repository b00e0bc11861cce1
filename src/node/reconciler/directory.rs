//! Makes an NFS volume or snapshot: an empty directory, or a copy of another or of a backup.

use std::sync::Arc;

use super::{
    backup::{metering::Metering, source::backup_as_source},
    namesake::namesake_in,
    outcome::Outcome,
    writes::{declare, save},
};
use crate::{
    backup::meter::{Meter, Reached},
    host::tree_copy::Consistency,
    model::{
        error::ModelError,
        failure::{Failure, Reason},
        id::VolumeId,
        nfs::NfsDirectory,
        record::{
            Record,
            placement::{Allocation, Storage},
            status::Phase,
        },
        size::Bytes,
    },
    node::{
        context::NodeContext,
        error::Result,
        sweeper::index::{OrphanIndex, Place},
    },
    storage::{
        error::StorageError,
        nfs::{
            copy_source::{Contents, CopySource, SourceDirectory},
            directory,
            exports::Work,
        },
    },
    work::clock,
};

pub(super) async fn create_directory(
    cx: &Arc<NodeContext>,
    orphans: &OrphanIndex,
    record: &mut Record,
    nfs: NfsDirectory,
) -> Result<Outcome> {
    if record.status.allocation.is_none() {
        let size = record.desired.size.resolve(Bytes(1), Bytes(1))?;
        cx.exports.with_root(&nfs, directory::prepare).await?;
        if let Some(objection) = namesake_in(cx, orphans, Place::Export(&nfs.export()), record).await? {
            return Ok(Outcome::Refused(objection));
        }
        cx.history.remember(nfs.export()).await?;
        let cut_at = record.identity.source.as_ref().map(|_| clock::now());
        let mut declared = record.with(|record| record.status.cut_at = cut_at);
        declare(&*cx.store, &mut declared, Allocation { pool: None, pool_identity: None, size }).await?;
        *record = declared;
    }
    if record.identity.source.is_some() && record.status.obstacle.is_some() {
        // A copy can take long, and an old obstacle would make the controller hand the record to another agent.
        save(&*cx.store, record, |record| record.status.obstacle = None).await?;
    }
    let metering = Metering::new(Meter::default());
    let original = match (record.restored_from(), &record.identity.source) {
        (Some(backup), _) => backup_as_source(cx, backup, cx.stop_for(record.id()), metering.meter()).await.map(Some),
        (None, Some(source)) => open_original(cx, record, source).await.map(Some),
        (None, None) => Ok(None),
    };
    let original = match original {
        Err(error) if is_lost(&error) => return Ok(Outcome::Refused(error)),
        original => original?,
    };
    let label = cx.label(record, "");
    let kind = if original.is_some() { Work::Copy } else { Work::Brief };
    let work =
        cx.exports.with_root_for(kind, &nfs, move |root, nfs| directory::create(root, nfs, &label, original.as_ref()));
    let note = |record: &mut Record, reached: &Reached| record.status.progress = Some(reached.as_progress().into());
    let outcome = metering.run(&*cx.store, record, work, note).await;
    match outcome {
        // A write of the progress may have found the record doomed, or given to another agent.
        _ if record.is_doomed() || record.placement.node != cx.name => Ok(Outcome::Later),
        Err(refusal @ StorageError::Model(ModelError::NotOurs { .. })) => {
            // The path is not this volume's, so the record's removal must not even look there.
            record.status.allocation = None;
            Ok(Outcome::Refused(refusal.into()))
        }
        Err(lost @ StorageError::CopyLost { .. }) => Ok(Outcome::Refused(lost.into())),
        Err(lost @ StorageError::Model(ModelError::Reported(_))) if is_lost(&lost) => Ok(Outcome::Refused(lost.into())),
        Err(error) => Err(error.into()),
        Ok(()) => Ok(Outcome::Made),
    }
}

/// Whether the source is gone or damaged, so that no retry can help.
fn is_lost(error: &impl Failure) -> bool {
    matches!(error.reason(), Reason::NotFound | Reason::Invalid)
}

/// Finds the directory to copy. A source that is being removed is still whole: its agent waits for the copies that are
/// Creating.
async fn open_original(cx: &Arc<NodeContext>, copy: &Record, source: &VolumeId) -> Result<CopySource> {
    let record =
        cx.store.find(source).await?.filter(|record| matches!(record.status.phase, Phase::Ready | Phase::Removing));
    let Some(Storage::Nfs(nfs)) = record.map(|record| record.placement.storage) else {
        return Err(ModelError::NoSuchVolume(source.to_string()).into());
    };
    let consistency = match (source.is_snapshot(), copy.identity.settings.allow_inconsistent) {
        (true, _) => Consistency::Given,
        (false, true) => Consistency::Preferred,
        (false, false) => Consistency::Required,
    };
    let (shared, runtime) = (cx.clone(), tokio::runtime::Handle::current());
    let id = source.clone();
    let open = move || directory::open(&runtime.block_on(shared.exports.fresh_root(&nfs.export()))?, &nfs, &id);
    let directory = SourceDirectory { open: Box::new(open), consistency, stop: cx.stop_for(copy.id()) };
    Ok(CopySource { id: source.clone(), contents: Contents::Directory(directory) })
}
