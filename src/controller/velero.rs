//! Marks the snapshots that Velero takes as retained. Velero deletes their VolumeSnapshotContents and keeps only the
//! handles, so they would look like orphans. Every replica runs it.

use std::{sync::Arc, time::Duration};

use kube::{Client, runtime::watcher};

use super::error::Result;
use crate::{
    kube::{
        informer::inform,
        object::dynamic_api,
        snapshots::{handle_in, has_snapshot_api, snapshot_content_resource},
        velero::BACKUP_LABEL,
    },
    model::{DRIVER_NAME, id::VolumeId, record::Record},
    store::{Store, reconcile::reconcile_queue},
    work::tasks::Tasks,
};

const CONCURRENCY: usize = 4;
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(10);

pub fn start(tasks: &Tasks, client: Client, store: Arc<dyn Store>) {
    let (spawner, mut changes) = (tasks.clone(), store.cache().follow_all());
    let queue = reconcile_queue(tasks, CONCURRENCY, move |id| retain(store.clone(), id));
    tasks.background(async move {
        // A cluster may lack the snapshot CRDs, so the watch starts only with the first snapshot of a user's.
        let is_a_users = |record: Arc<Record>| record.id().is_snapshot() && record.serves().is_none();
        while changes.recv().await.is_some_and(|change| !change.after.is_some_and(is_a_users)) {}
        drop(changes);
        while !has_snapshot_api(&client).await.unwrap_or(false) {
            tokio::time::sleep(DISCOVERY_INTERVAL).await;
        }
        let contents = dynamic_api(&client, &snapshot_content_resource(), None);
        inform(&spawner, contents, watcher::Config::default().labels(BACKUP_LABEL), move |_, content| {
            let own = content.as_ref().filter(|content| content.data["spec"]["driver"] == DRIVER_NAME);
            if let Some(id) = own.and_then(handle_in).and_then(VolumeId::parse).filter(VolumeId::is_snapshot) {
                queue.push(id);
            }
        });
    });
}

async fn retain(store: Arc<dyn Store>, id: VolumeId) -> Result<()> {
    if let Some(record) = store.find(&id).await?.filter(|record| !record.desired.tenure.retain && !record.is_doomed()) {
        store.update(&record.with(|record| record.desired.tenure.retain = true)).await?;
    }
    Ok(())
}
