//! Finds the backup that a volume is restored from.

use std::sync::Arc;

use crate::{
    backup::{
        bucket::Patience,
        catalog::{self, Backup},
        error::BackupError,
        files::restore::restore_files,
        meter::Meter,
        reading::Reading,
        target::Session,
    },
    model::{backup::id::BackupId, error::ModelError, failure::Failure},
    node::{context::NodeContext, error::Result},
    storage::nfs::copy_source::{Contents, CopySource},
    work::{stop::Stop, tasks::blocking_with},
};

pub async fn find_backup(cx: &NodeContext, id: BackupId, stop: Stop) -> Result<(Session, Backup)> {
    let find = move |targets: &_| {
        catalog::find(targets, &id, &Patience::until(stop))?.ok_or_else(|| BackupError::NoSuchBackup(id.to_string()))
    };
    Ok(blocking_with(&cx.targets, find).await?)
}

/// The backup of an NFS volume, as something that a directory can be copied from.
pub async fn backup_as_source(cx: &NodeContext, id: BackupId, stop: Stop, meter: Arc<Meter>) -> Result<CopySource> {
    let (session, backup) = find_backup(cx, id.clone(), stop).await?;
    let fill = move |target: &_, links: &_| match restore_files(
        &Reading { session: &session, backup: &backup, meter: &meter },
        target,
        links,
    ) {
        Ok(()) => Ok(Ok(())),
        Err(BackupError::Io { cause, .. }) => Ok(Err(cause)),
        Err(error) => Err(ModelError::Reported(error.fault()).into()),
    };
    Ok(CopySource { id: id.snapshot, contents: Contents::Other(Box::new(fill)) })
}
