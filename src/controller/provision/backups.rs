//! The controller's view of backups. A backup has a record only until it is uploaded, or while it is a base. From then
//! on the bucket alone knows it, and the calls get a record that is made from its description.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::sync::Notify;

use super::{delete::delete_record, query::is_taken};
use crate::{
    backup::{
        bucket::Patience,
        catalog::{self, Backup},
        error::BackupError,
        target::{Session, Targets},
    },
    controller::error::Result,
    model::{
        backup::id::{BackupId, RepositoryName},
        error::ModelError,
        failure::{Fault, Reason},
        id::RecordKey,
        record::{Record, status::Phase},
    },
    store::{Selection, Store},
    work::tasks::{blocking, blocking_with, locked},
};

/// Less than the sidecars' timeout, so that they hear the cause.
const TIME_LIMIT: Duration = Duration::from_secs(45);

pub struct Backups {
    pub store: Arc<dyn Store>,
    pub targets: Arc<Targets>,
    /// The name that stands for a cluster in `standalone`.
    standalone: Option<String>,
    /// Notified when a backup has been forgotten.
    pub forgotten: Notify,
    /// The repositories that have lost their last backup since the pruner looked.
    pub emptied: Mutex<HashSet<RepositoryName>>,
}

impl Backups {
    pub fn new(store: Arc<dyn Store>, targets: Arc<Targets>, standalone: Option<String>) -> Arc<Self> {
        Arc::new(Self { store, targets, standalone, forgotten: Notify::new(), emptied: Mutex::default() })
    }

    /// The name under which this cluster writes backups.
    pub async fn cluster(&self) -> Result<String> {
        let uid = self.store.cluster().await?.map(|cluster| cluster.uid).or(self.standalone.clone());
        Ok(uid.ok_or(ModelError::Missing("a cluster"))?)
    }

    /// Returns the backup that an earlier call has made for each key, if any. Fails unless the target can take a backup.
    pub(super) async fn made_before(&self, target: &str, keys: Vec<RecordKey>) -> Result<Vec<Option<Record>>> {
        let (target, cluster) = (self.targets.named(target)?, self.cluster().await?);
        let find = blocking(move || {
            let session = target.open(Patience::at_most(TIME_LIMIT))?;
            catalog::check_usable(&session)?;
            keys.iter()
                .map(|key| Ok(catalog::find_named(&session, &cluster, key)?.as_ref().map(Backup::record)))
                .collect()
        });
        find.await.map_err(|error| match error {
            // Nothing has been started. A code that says otherwise would keep the VolumeSnapshot from being deleted.
            BackupError::Unavailable { .. } => {
                ModelError::Reported(Fault { reason: Reason::Refused, message: error.to_string() }).into()
            }
            error => error.into(),
        })
    }

    /// Returns a backup that is being uploaded, or is in a bucket. Only the bucket's word makes it ready.
    pub(super) async fn get(&self, id: &BackupId) -> Result<Option<Record>> {
        if let Some(record) = self.record_of(id).await?.filter(|record| !record.is_uploaded()) {
            return Ok(Some(record).filter(is_taken));
        }
        Ok(self.find(id).await?.map(|(_, backup)| backup.record()))
    }

    /// The backups that this cluster has in its targets.
    pub(super) async fn list(&self) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for target in self.targets.all() {
            let cluster = self.cluster().await?;
            let listing =
                blocking_with(&target, |target| catalog::list(&target.open(Patience::at_most(TIME_LIMIT))?)).await?;
            records.extend(
                listing.backups.iter().filter(|backup| backup.description.cluster == cluster).map(Backup::record),
            );
        }
        Ok(records)
    }

    /// Stops the upload, removes the local snapshot, and forgets the backup. One that another cluster wrote, or that is
    /// in a read-only target, stays in its bucket.
    pub(super) async fn delete(&self, id: &BackupId) -> Result<()> {
        let store = &*self.store;
        let copies = store.list(Selection::CopiesOf(std::slice::from_ref(&id.snapshot))).await?;
        let is_restoring =
            |copy: &&Record| matches!(copy.status.phase, Phase::Pending | Phase::Creating) && !copy.is_doomed();
        if let Some(restore) = copies.iter().find(is_restoring) {
            return Err(
                ModelError::Waiting(format!("its restore {} to be finished", restore.identity.volume_name)).into()
            );
        }
        let record = store.find(&id.snapshot).await?;
        match &record {
            // A base on a node that is down must not keep its backup from going. An upload there could still finish.
            Some(record) if record.is_uploaded() && !store.nodes().is_up(&record.placement.node) => {
                store.amend(record.id(), &Record::doom).await?;
            }
            Some(record) => delete_record(store, record.id()).await?,
            None => {}
        }
        let cluster = self.cluster().await?;
        match self.find(id).await? {
            Some((session, backup)) if backup.description.cluster == cluster && !session.is_read_only => {
                let forgotten = id.clone();
                let forget = move || {
                    catalog::forget(&session, &forgotten, &cluster)?;
                    catalog::is_empty(&session, &forgotten.repository)
                };
                if blocking(forget).await? {
                    locked(&self.emptied).insert(id.repository.clone());
                }
                tracing::info!(backup = %id, "forgotten");
            }
            Some(_) => tracing::info!(backup = %id, "it stays in its bucket, which is read-only or another cluster's"),
            None => {}
        }
        self.forgotten.notify_one();
        Ok(())
    }

    async fn record_of(&self, id: &BackupId) -> Result<Option<Record>> {
        Ok(self.store.find(&id.snapshot).await?.filter(|record| record.backup_id().as_ref() == Some(id)))
    }

    async fn find(&self, id: &BackupId) -> Result<Option<(Session, Backup)>> {
        let id = id.clone();
        Ok(blocking_with(&self.targets, move |targets| catalog::find(targets, &id, &Patience::at_most(TIME_LIMIT)))
            .await?)
    }
}
