//! Notes the time of each volume's latest backup, and dooms the snapshots that have been uploaded, but for one base.

use std::sync::Arc;

use kube::Client;

use crate::{
    controller::error::Result,
    kube::events::{Notice, about_claim},
    model::{
        backup::upload::BackupAge,
        id::VolumeId,
        record::{Record, desired::State},
    },
    store::{
        Selection, Store,
        cache::{Change, Index},
        reconcile::reconcile_queue,
    },
    work::{queue::Requeue, tasks::Tasks},
};

const CONCURRENCY: usize = 4;

/// With a `client`, an upload that is held up raises an event on its claim.
pub fn start(tasks: &Tasks, store: Arc<dyn Store>, client: Option<Client>) {
    let (mut changes, cached) = (store.cache().follow_all(), store.clone());
    let queue = reconcile_queue(tasks, CONCURRENCY, move |volume| clean_up(store.clone(), volume));
    tasks.background(async move {
        while let Some(Change { before, after }) = changes.recv().await {
            let is_going = after.as_ref().is_none_or(|record| record.is_doomed());
            let Some(record) = after.as_ref().or(before.as_ref()) else { continue };
            let copies = |volume| cached.cache().indexed(Index::CopiesOf(volume));
            if is_going && copies(record.id()).iter().any(|copy| copy.is_uploaded()) {
                queue.push(record.id().clone());
            }
            let Some(volume) = record.identity.source.as_ref().filter(|_| record.upload().is_some() && !is_going)
            else {
                continue;
            };
            if record.is_uploaded() {
                let group = record.identity.group.as_ref();
                let members = group.map(|_| cached.cache().select(|other| other.identity.group.as_ref() == group));
                members
                    .iter()
                    .flatten()
                    .filter_map(|member| member.identity.source.clone())
                    .for_each(|volume| queue.push(volume));
                queue.push(volume.clone());
            } else if let (Some(client), Some(obstacle)) = (&client, record.obstacle())
                && before.as_ref().is_none_or(|before| before.obstacle() != Some(obstacle))
                && let Some(claim) = cached.cache().find(volume).and_then(|volume| volume.last_backup()?.claim.clone())
            {
                let message =
                    format!("its backup on node {} is held up, and will go on: {obstacle}", record.placement.node);
                Notice::warning(about_claim(claim), "BackupStalled", message).post(client).await;
            }
        }
    });
}

async fn clean_up(store: Arc<dyn Store>, id: VolumeId) -> Result<Requeue> {
    let mut uploaded = store.list(Selection::CopiesOf(std::slice::from_ref(&id))).await?;
    uploaded.retain(|copy| copy.is_uploaded() && copy.desired.state == State::Kept);
    let volume = store.find(&id).await?.filter(|volume| !volume.is_doomed());
    if let (Some(volume), Some(as_of)) = (&volume, uploaded.iter().filter_map(|backup| backup.status.cut_at).max())
        && volume.last_backup().is_none_or(|age| age.as_of < as_of)
    {
        let age = BackupAge { as_of, claim: volume.last_backup().and_then(|age| age.claim.clone()) };
        store.update(&volume.with(|volume| volume.edit_volume(|volume| volume.last_backup = Some(age.into())))).await?;
    }
    let bases = uploaded.iter().filter(|backup| volume.is_some() && backup.is_base());
    let base = bases.max_by_key(|base| (base.status.cut_at, base.id())).map(Record::id);
    let mut requeue = Requeue::No;
    for backup in uploaded.iter().filter(|backup| Some(backup.id()) != base) {
        if is_awaited_by_group(&*store, backup).await? {
            requeue = Requeue::WithBackoff;
        } else {
            store.update(&backup.with(Record::doom)).await?;
        }
    }
    Ok(requeue)
}

/// A repeated call for a group finds either all of its members in records, or all in the bucket.
async fn is_awaited_by_group(store: &dyn Store, backup: &Record) -> Result<bool> {
    let Some(group) = &backup.identity.group else { return Ok(false) };
    Ok(store.members_of(&group.id).await?.iter().any(|member| !member.is_uploaded() && !member.is_doomed()))
}
