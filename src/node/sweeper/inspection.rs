//! Looks for what is stored and cannot be read, and for records whose storage is gone.
//!
//! Nothing is removed because of what is found. A damaged label is written anew from its volume's record; one that may
//! be a newer Cistern's is left alone.

use std::{collections::HashSet, sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::index::Place;
use crate::{
    host::error::HostError,
    model::{
        damage::Damage,
        error::ModelError,
        label::Label,
        record::{Record, placement::Storage},
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        marks::mark::MarkState,
        pools::pool::NamedPool,
    },
    storage::{
        error::StorageError,
        lvm::thin_metadata::ThinMetadata,
        nfs::directory,
        pool_status::{BadLabel, Inventory},
    },
    work::{clock, tasks::blocking},
};

const INTERVAL: Duration = Duration::from_mins(1);
/// By then the records have usually been listed.
const FIRST_DELAY: Duration = Duration::from_secs(5);
/// A pool that hangs must not keep the others from being looked at.
const POOL_TIMEOUT: Duration = Duration::from_secs(20);

/// Inspects the node every minute. Exports are inspected when they are swept.
pub async fn keep_inspecting(cx: Arc<NodeContext>, thin: Arc<ThinMetadata>) {
    sleep(FIRST_DELAY).await;
    loop {
        inspect_node(&cx, &thin).await;
        sleep(INTERVAL).await;
    }
}

/// Inspects the node's state directory, its records and its pools.
pub async fn inspect_node(cx: &Arc<NodeContext>, thin: &Arc<ThinMetadata>) {
    let (shared, thin) = (cx.clone(), thin.clone());
    let notes = blocking::<_, NodeError>(move || {
        Ok([shared.marks.unreadable()?, shared.history.unreadable()?, thin.unreadable()?]
            .into_iter()
            .flatten()
            .collect())
    });
    let notes: Vec<HostError> =
        notes.await.unwrap_or_else(|error| vec![HostError::unreadable("the state directory", error)]);
    let records = cx.store.cache().unreadable().into_iter().map(|record| Damage::new(None, record.problem));
    cx.damage.set("the node", records.chain(notes.iter().map(|error| Damage::new(None, error))).collect());

    // A pool that cannot be read reports that itself.
    let inspect_pool = async |pool: Arc<NamedPool>| {
        if let Ok(Ok(inventory)) = timeout(POOL_TIMEOUT, pool.storage.inventory()).await {
            inspect(cx, &Place::Pool(&pool), &inventory).await;
        }
    };
    join_all(cx.pools.all().into_iter().map(inspect_pool)).await;
}

/// Compares what `place` holds with the records, and notes what is wrong. Returns whether anything is.
pub(super) async fn inspect(cx: &NodeContext, place: &Place<'_>, inventory: &Inventory) -> bool {
    let stored = inventory.volumes.iter().filter(|found| found.size.is_some());
    let stored: HashSet<_> = stored.map(|found| found.label.id()).collect();
    let (mut found, mut bad_labels): (Vec<Damage>, Vec<&BadLabel>) =
        (Vec::new(), inventory.bad_labels.iter().collect());
    let is_missing =
        |record: &Record| record.is_on(&cx.name) && should_be_in(place, record) && !stored.contains(record.id());
    for record in cx.store.cache().select(is_missing) {
        let own = bad_labels.iter().position(|bad| bad.volume.as_ref() == Some(record.id()));
        match look_closer(cx, &record, own.map(|index| bad_labels.swap_remove(index))).await {
            Ok(Verdict::Sound) => {}
            Ok(Verdict::Mended(problem)) => {
                bad_labels.retain(|bad| bad.problem != problem);
                cx.damage.note_mended(&problem);
            }
            Ok(Verdict::Unusable(problem)) => {
                bad_labels.retain(|bad| !problem.contains(&bad.problem));
                found.push(Damage::new(Some(record.id()), problem));
            }
            Err(error) => tracing::warn!(volume = %record.id(), "its storage could not be inspected: {error}"),
        }
    }
    found.extend(bad_labels.into_iter().map(|bad| Damage::new(None, &bad.problem)));
    let is_damaged = !found.is_empty();
    cx.damage.set(&place.to_string(), found);
    is_damaged
}

fn should_be_in(place: &Place<'_>, record: &Record) -> bool {
    place.is_home_of(record) && record.is_usable() && record.is_managed()
}

enum Verdict {
    /// The storage was only on its way in or out.
    Sound,
    Mended(String),
    Unusable(String),
}

/// Looks at a volume that the inventory lacks. The lock keeps it from being removed meanwhile.
async fn look_closer(cx: &NodeContext, seen: &Record, bad_label: Option<&BadLabel>) -> Result<Verdict> {
    let id = seen.id();
    let _lock = if id.is_local() { cx.locks.acquire(&id.to_string()).await? } else { cx.lock_label(id).await? };
    let Some(record) = cx.store.find(id).await?.filter(Record::is_usable) else { return Ok(Verdict::Sound) };
    let examined = match (&record.placement.storage, bad_label) {
        (Storage::Local { .. }, Some(bad)) if bad.is_damaged && bad.size.is_some() => {
            cx.pools.of(&record)?.storage.mend(&label_of(cx, &record).await?).await?;
            return Ok(Verdict::Mended(bad.problem.clone()));
        }
        (Storage::Local { .. }, Some(bad)) if bad.size.is_some() => return Ok(Verdict::Unusable(bad.problem.clone())),
        (Storage::Local { .. }, _) => {
            let pool = cx.pools.of(&record)?;
            let gone = || Verdict::Unusable(format!("the storage of {id} is gone from pool {}", pool.name));
            pool.storage.find(id).await.map(|found| found.map_or_else(gone, |_| Verdict::Sound))
        }
        (Storage::Nfs(nfs), _) => {
            let label = label_of(cx, &record).await?;
            let examine = move |root: &_, nfs: &_| {
                let mended = directory::mend(root, nfs, &label)?;
                Ok(match (directory::what_is_missing(root, nfs, label.id())?, mended) {
                    (Some(problem), _) => Verdict::Unusable(problem),
                    (None, mended) => mended.map_or(Verdict::Sound, Verdict::Mended),
                })
            };
            cx.exports.with_root(nfs, examine).await
        }
    };
    match examined {
        Err(error @ (StorageError::BadLabel { .. } | StorageError::Model(ModelError::NotOurs { .. }))) => {
            Ok(Verdict::Unusable(error.to_string()))
        }
        examined => Ok(examined?),
    }
}

/// The label that a Ready volume should have. It says that the volume has been used, unless the mark says otherwise.
async fn label_of(cx: &NodeContext, record: &Record) -> Result<Label> {
    let mark = cx.marks.peek(record.id()).await?;
    let nonce = mark.as_ref().map_or(record.id().random_part(), |mark| &mark.nonce);
    let (is_local, unfinished) = (record.id().is_local(), record.intake().is_some());
    let is_blank = mark.as_ref().is_some_and(|mark| mark.state == MarkState::Blank);
    Ok(Label {
        made_at: record.status.cut_at.unwrap_or_else(clock::now),
        tenure: record.status.tenure,
        unfinished,
        used: is_local && !record.id().is_snapshot() && !unfinished && !is_blank,
        reopened_at: mark.as_ref().and_then(|mark| mark.reopened_at),
        ..cx.label(record, if is_local { nonce } else { "" })
    })
}
