//! Removes the storage of a Doomed record, and then the record. A volume that is mounted, or was wrongly taken for
//! unused, goes back to Kept instead.

use std::sync::Arc;

use super::writes::save;
use crate::{
    model::{
        error::ModelError,
        id::VolumeId,
        record::{Record, desired::State, legs, placement::Storage, status::Phase},
    },
    node::{
        context::NodeContext, error::Result, marks::mark::MarkState, mounter::unmount::Unmounter,
        pools::admission::admit,
    },
    storage::{
        copy::CopyMethod,
        error::StorageError,
        nfs::{directory, exports::Work},
        replica::removal::release_leg,
    },
    store::Selection,
    work::batch::Batch,
};

/// The API server looks at every record to list a volume's copies, so removals that run at the same time share a list.
pub(super) type CopyLists = Batch<VolumeId, Arc<Vec<Record>>>;

/// What becomes of a Doomed record whose removal has not begun.
#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Remove,
    /// The share's only user on this node is its own server, whose pod has been deleted by now.
    WaitForServer,
    /// The record goes back to Kept, for this reason.
    Keep(String),
}

/// Removes the storage and the record, or sets the record back to Kept. The caller holds the volume's lock.
pub(super) async fn remove(
    cx: &NodeContext,
    unmounter: &Arc<Unmounter>,
    lists: &CopyLists,
    record: &mut Record,
) -> Result<()> {
    let store = &*cx.store;
    if record.status.allocation.is_none() {
        return Ok(store.remove(record).await?);
    }
    cx.check_not_outdated(record)?;
    // The volume lives on in its other legs, and its pod may be on this very node.
    let is_leaving = legs::is_leaving(record);
    if is_leaving && record.status.phase != Phase::Removing {
        save(store, record, begin_removal).await?;
    } else if record.status.phase != Phase::Removing {
        let user = unmounter.user_of(record.id()).await?;
        if user.is_none() {
            mend_directory_label(cx, record).await?;
        }
        let was_used = user.is_none() && is_presumed_unused(record) && shows_use(cx, record).await?;
        match judge(record, user, was_used) {
            Verdict::WaitForServer => return Err(ModelError::Waiting("its NFS server to stop".into()).into()),
            Verdict::Keep(objection) => {
                tracing::warn!(volume = %record.id(), "not deleting: {objection}");
                return save(store, record, |record| keep(record, objection)).await;
            }
            Verdict::Remove => save(store, record, begin_removal).await?,
        }
    }
    // Removing is written first: a copy either shows in this list, or will see that its source is going.
    let list = |ids: Vec<VolumeId>| async move { store.list(Selection::CopiesOf(&ids)).await.map(Arc::new) };
    let listed = lists.join(record.id().clone(), list).await?;
    let copies: Vec<&Record> =
        listed.iter().filter(|copy| copy.identity.source.as_ref() == Some(record.id())).collect();
    if let Some(copy) =
        copies.iter().find(|copy| copy.status.phase == Phase::Creating && copy.restored_from().is_none())
    {
        let awaited = format!("its copy {} on node {} to be finished", copy.identity.volume_name, copy.placement.node);
        return Err(ModelError::Waiting(awaited).into());
    }
    for checkpoint in copies.iter().filter(|copy| copy.is_checkpoint() && !copy.is_doomed()) {
        store.update(&checkpoint.with(Record::doom)).await?;
    }
    if !is_leaving {
        unmounter.release(record.id()).await?;
    }
    remove_storage(cx, record).await?;
    tracing::info!(volume = %record.id(), name = record.identity.volume_name, "removed");
    store.remove(record).await?;
    cx.forget_replicas(record.id()).await
}

/// `user` says who has the volume mounted on this node, and `was_used` whether its storage shows earlier use.
fn judge(record: &Record, user: Option<String>, was_used: bool) -> Verdict {
    match user {
        Some(_) if record.id().is_share() && !record.desired.doomed_as_unused => Verdict::WaitForServer,
        Some(user) => Verdict::Keep(user),
        None if was_used && is_presumed_unused(record) => {
            Verdict::Keep("its record says that no pod has had it, but one has; was etcd restored?".into())
        }
        None => Verdict::Remove,
    }
}

/// Whether the record was Doomed on the assumption that no pod has used the volume. A restore of etcd can make that
/// wrong: a volume that was made long ago then reads as Provisional again, or as Creating, and can fail.
fn is_presumed_unused(record: &Record) -> bool {
    record.desired.doomed_as_unused || has_failed(record)
}

fn has_failed(record: &Record) -> bool {
    record.status.phase == Phase::Failed && record.status.failure.is_some()
}

fn keep(record: &mut Record, objection: String) {
    record.desired.state = State::Kept;
    record.desired.doomed_as_unused = false;
    record.status.obstacle = Some(objection.into());
    if has_failed(record) {
        record.status.phase = Phase::Ready;
        record.status.failure = None;
        record.edit_volume(|volume| volume.intake = None);
    }
}

fn begin_removal(record: &mut Record) {
    record.status.phase = Phase::Removing;
    record.status.obstacle = None;
}

/// Only a label proves whose a directory is, and only a Ready record can replace a damaged one: any other may have asked
/// for the path of another volume.
async fn mend_directory_label(cx: &NodeContext, record: &Record) -> Result<()> {
    if let (Storage::Nfs(nfs), Phase::Ready, true) =
        (&record.placement.storage, record.status.phase, record.is_managed())
    {
        let (_lock, label) = (cx.lock_label(record.id()).await?, cx.label(record, ""));
        cx.exports.with_root(nfs, move |root, nfs| directory::mend(root, nfs, &label)).await?;
    }
    Ok(())
}

/// Removes the storage and its mark, and fails unless the storage is then known to be gone.
async fn remove_storage(cx: &NodeContext, record: &Record) -> Result<()> {
    let id = record.id().clone();
    match &record.placement.storage {
        _ if !record.is_managed() => cx.marks.remove(&id).await?,
        Storage::Local { .. } => remove_local(cx, record).await?,
        Storage::Nfs(nfs) => {
            let (_lock, installation) = (cx.lock_label(&id).await?, cx.installation.clone());
            let remove = move |root: &_, nfs: &_| directory::remove(root, nfs, &id, &installation, true);
            cx.exports.with_root_for(Work::Removal, nfs, remove).await?;
        }
    }
    Ok(())
}

async fn remove_local(cx: &NodeContext, record: &Record) -> Result<()> {
    let (pool, id, identity) = (&cx.pools.of(record)?, record.id(), &record.identity);
    let is_apart = identity.is_grouped() || identity.settings.split;
    if identity.source.is_some() && pool.storage.copying(is_apart) == CopyMethod::ThroughSnapshot {
        pool.storage.tidy(id).await?;
    }
    if record.replication().is_some() {
        release_leg(&*pool.storage, id).await?;
    }
    let blank = cx.marks.peek(id).await?.filter(|mark| mark.state == MarkState::Blank && !mark.staged);
    let existed = pool.storage.remove(id, blank.as_ref().map(|mark| mark.nonce.as_str())).await?;
    // Only the pool knows what a snapshot has cost it.
    if !(existed && !id.is_snapshot() && pool.report_removed(record.stored_size())) {
        let status = admit(pool).await.status(Some(id)).await?;
        if status.volume.is_some() {
            return Err(ModelError::Waiting(format!("pool {} to show that the volume is gone", pool.name)).into());
        }
        let made_in = record.status.allocation.as_ref().and_then(|allocation| allocation.pool_identity.as_ref());
        if !existed && made_in.is_some_and(|identity| *identity != status.identity) {
            let problem = "it is not the storage that the volume was made in; is its disk missing?".into();
            return Err(StorageError::PoolUnusable { pool: pool.name.clone(), problem }.into());
        }
    }
    Ok(cx.marks.remove(id).await?)
}

/// Whether the mark or the storage itself shows that a pod has used the volume.
async fn shows_use(cx: &NodeContext, record: &Record) -> Result<bool> {
    let (id, is_copy) = (record.id().clone(), record.identity.source.is_some());
    let used = match &record.placement.storage {
        _ if id.is_snapshot() => false,
        Storage::Local { .. } => {
            cx.marks.read_unchecked(&id).await?.is_some_and(|mark| mark.staged)
                || cx.pools.of(record)?.storage.find(&id).await?.is_some_and(|stored| stored.holds_users_data())
        }
        Storage::Nfs(nfs) => {
            cx.exports.with_root(nfs, move |root, nfs| directory::shows_use(root, nfs, &id, is_copy)).await?
        }
    };
    Ok(used)
}

#[cfg(test)]
mod tests {
    use super::*;

    const USER: &str = "it is mounted at /pod";

    fn deleted() -> Record {
        Record::example().with(Record::doom)
    }

    fn unused() -> Record {
        deleted().with(|record| record.desired.doomed_as_unused = true)
    }

    fn failed() -> Record {
        Record::example().with(|record| record.fail(&ModelError::Missing("a pool")))
    }

    #[test]
    fn a_mounted_volume_is_kept_however_it_was_doomed() {
        for record in [deleted(), unused(), failed()] {
            assert_eq!(judge(&record, Some(USER.into()), false), Verdict::Keep(USER.into()));
        }
    }

    #[test]
    fn earlier_use_saves_only_a_volume_that_nobody_asked_to_delete() {
        assert_eq!(judge(&deleted(), None, true), Verdict::Remove);
        assert_eq!(judge(&failed().with(Record::doom), None, true), Verdict::Remove);
        for record in [unused(), failed()] {
            assert!(matches!(judge(&record, None, true), Verdict::Keep(_)));
            assert_eq!(judge(&record, None, false), Verdict::Remove);
        }
    }

    #[test]
    fn a_deleted_share_waits_for_its_server() {
        let share = |record: Record| record.with(|record| record.identity.volume_id = record.id().clone().into_share());
        assert_eq!(judge(&share(deleted()), Some(USER.into()), false), Verdict::WaitForServer);
        assert_eq!(judge(&share(unused()), Some(USER.into()), false), Verdict::Keep(USER.into()));
        assert_eq!(judge(&share(deleted()), None, false), Verdict::Remove);
    }

    #[test]
    fn a_kept_record_is_usable_again_and_says_why_it_was_kept() {
        let failed_copy = failed().with(|record| record.edit_volume(|volume| volume.intake = Some(Box::default())));
        for mut record in [deleted(), unused(), failed_copy] {
            keep(&mut record, USER.into());
            assert_eq!((record.desired.state, record.status.phase), (State::Kept, Phase::Ready));
            assert!(!record.desired.doomed_as_unused && record.status.failure.is_none() && record.intake().is_none());
            assert_eq!(record.obstacle(), Some(USER));
        }
    }

    #[test]
    fn a_kept_mirror_stays_a_mirror() {
        let mut mirror = deleted().with(|record| record.edit_volume(|volume| volume.intake = Some(Box::default())));
        keep(&mut mirror, USER.into());
        assert!(mirror.intake().is_some());
    }
}
