//! Finds storage that has this installation's label, and no record.

use std::{collections::HashMap, time::Duration};

use futures::future::join_all;

use super::{
    index::{OrphanIndex, Place},
    inspection::inspect,
    labels::is_label_behind,
};
use crate::{
    host::error::HostError,
    model::{
        cluster::{Membership, Owner},
        damage::UnreadableRecord,
        id::VolumeId,
        label::Label,
        nfs::Export,
        orphan::{Contents, OrphanStorage},
        record::{Record, placement::Allocation},
        size::Bytes,
    },
    node::{
        context::NodeContext,
        error::{NodeError, Result},
        marks::{Marks, rules},
    },
    storage::{
        error::StorageError,
        nfs::{directory, exports::Exports},
        pool_status::{BadLabel, Inventory, LabelledVolume},
    },
    store::{Selection, Survey},
    work::tasks::blocking,
};

/// A pool or an export that hangs must not keep the others from being reported.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Search {
    pub orphans: Vec<OrphanStorage>,
    /// Storage with a record, whose label lacks its cluster or its use.
    pub(super) behind: Vec<VolumeId>,
    /// Whether this installation has anything there at all.
    has_storage: bool,
}

/// Searches every pool and these exports. Returns what it found, and what kept any place from being searched.
pub(super) async fn find_orphans(cx: &NodeContext, index: &OrphanIndex, exports: &[Export]) -> (Search, Vec<String>) {
    let (mut all, mut problems) = (Search::default(), Vec::new());
    let membership = cx.membership.refresh(&*cx.store).await;
    let membership = membership.inspect_err(|error| problems.push(format!("the cluster is unknown: {error}"))).ok();
    let search_one = async |place: &Place<'_>| {
        let found = search(cx, index, place, membership.as_ref()).await?;
        if let (Place::Export(export), false) = (place, found.has_storage) {
            // An export whose first volume is being made is still empty, and only the record tells of that volume.
            let is_there = |record: &Record| record.is_on(&cx.name) && place.is_home_of(record);
            cx.history.forget_unless(export, || !cx.store.cache().select(is_there).is_empty()).await?;
        }
        Ok::<_, NodeError>(found)
    };
    let open = cx.pools.all();
    let mut places: Vec<Place> = exports.iter().map(Place::Export).collect();
    places.extend(open.iter().map(|pool| Place::Pool(pool)));
    let outcomes = join_all(places.iter().map(&search_one)).await;
    for (place, outcome) in places.iter().zip(outcomes) {
        match outcome {
            Ok(found) => {
                all.orphans.extend(found.orphans);
                all.behind.extend(found.behind);
            }
            Err(error) => problems.push(format!("{place} was not searched: {error}")),
        }
    }
    (all, problems)
}

/// Searches one place, and notes the result in `index`. Without a `membership`, no storage counts as this cluster's.
pub async fn search(
    cx: &NodeContext,
    index: &OrphanIndex,
    place: &Place<'_>,
    membership: Option<&Membership>,
) -> Result<Search> {
    let epoch = *index.epoch.borrow();
    let mut found = in_time(Box::pin(orphans_in(cx, place))).await?;
    if let Some(membership) = membership {
        let owners = membership.owners(&found.orphans.iter().map(|orphan| &orphan.label).collect::<Vec<_>>());
        for (orphan, owner) in found.orphans.iter_mut().zip(owners) {
            orphan.owner = owner;
        }
    }
    index.note(place, epoch, &found.orphans);
    Ok(found)
}

/// Lists the orphans in `place`. A record comes before its storage and goes after it. So storage that is there both
/// before and after a live list that lacks its record has lost that record, and is not merely on its way in or out.
async fn orphans_in(cx: &NodeContext, place: &Place<'_>) -> Result<Search> {
    let before = inventory(&cx.exports, &cx.installation, place).await?;
    let is_damaged = inspect(cx, place, &before).await;
    let labels = candidates(before, &cx.installation).map(|(found, _)| (found.label.id().clone(), found.label));
    let mut suspects: HashMap<VolumeId, Label> = labels.collect();
    let mut search = Search { has_storage: is_damaged || !suspects.is_empty(), ..Search::default() };
    let selection = match place {
        _ if suspects.is_empty() => return Ok(search),
        Place::Pool(_) => Selection::Node(&cx.name),
        Place::Export(export) => cx.history.remember((*export).clone()).await.map(|()| Selection::Nfs)?,
    };
    let Survey { records, unreadable } = cx.store.survey(selection).await?;
    for record in records {
        if let Some(label) = suspects.remove(record.id())
            && is_label_behind(cx, &record, &label).await
        {
            search.behind.push(label.identity.volume_id);
        }
    }
    if suspects.is_empty() {
        return Ok(search);
    }
    let (mut allocation, mut intact) = (Allocation { pool: None, pool_identity: None, size: Bytes(0) }, None);
    if let Place::Pool(pool) = place {
        let status = pool.storage.status(None).await?;
        allocation = pool.allocation(&status, Bytes(0));
        if status.lacks_a_disk {
            intact = Some(pool.storage.intact().await?);
        }
    }
    let after = inventory(&cx.exports, &cx.installation, place).await?;
    for (LabelledVolume { label, size }, unlabelled) in candidates(after, &cx.installation) {
        if suspects.contains_key(label.id()) {
            let contents = match size {
                // A mark that cannot be read is reported by itself.
                Some(_) => contents_of(&cx.marks, &label).await.unwrap_or(Contents::Unknown),
                None => Contents::Unfinished,
            };
            let noted = cx.replicas.as_ref().and_then(|replicas| replicas.noted(label.id()));
            let is_leg = matches!(place, Place::Pool(pool) if pool.storage.has_leg_metadata(label.id()).await?);
            let orphan = OrphanStorage {
                replication: noted.or_else(|| is_leg.then(Default::default)).map(Box::new),
                allocation: Allocation { size: size.unwrap_or_default(), ..allocation.clone() },
                contents,
                owner: if label.cluster.is_some() { Owner::UnknownCluster } else { Owner::Unmarked },
                damaged: intact.as_ref().is_some_and(|intact| !intact.contains(label.id())),
                unlabelled,
                label,
            };
            match unreadable.iter().find(|record| record.key == *orphan.id().key()) {
                Some(record) => rebuild(cx, record, &orphan).await?,
                None => search.orphans.push(orphan),
            }
        }
    }
    Ok(search)
}

/// The storage that is an orphan unless it has a record, and whether its label is a stand-in for a damaged one.
fn candidates(inventory: Inventory, installation: &str) -> impl Iterator<Item = (LabelledVolume, bool)> {
    let stand_in = move |bad: BadLabel| {
        let label = Label::stand_in(installation, bad.volume.as_ref().filter(|_| bad.is_damaged)?);
        Some((LabelledVolume { label, size: bad.size }, true))
    };
    inventory
        .volumes
        .into_iter()
        .map(|found| (found, false))
        .chain(inventory.bad_labels.into_iter().filter_map(stand_in))
}

/// Offers the store a record made from the label of whole storage, in place of one that cannot be read.
async fn rebuild(cx: &NodeContext, damaged: &UnreadableRecord, storage: &OrphanStorage) -> Result<()> {
    let is_whole = matches!(storage.contents, Contents::Unknown | Contents::Blank) && !storage.label.unfinished;
    if is_whole && !storage.unlabelled && cx.store.replace_damaged(storage.record(&cx.name)).await? {
        cx.damage.note_mended(&damaged.problem);
    }
    Ok(())
}

async fn inventory(exports: &Exports, installation: &str, place: &Place<'_>) -> Result<Inventory, StorageError> {
    match *place {
        Place::Pool(pool) => pool.storage.inventory().await,
        Place::Export(export) => {
            let root = exports.fresh_root(export).await?;
            let (export, installation) = (export.clone(), installation.to_owned());
            blocking(move || directory::inventory(&root, &export, &installation)).await
        }
    }
}

pub(super) async fn contents_of(marks: &Marks, label: &Label) -> Result<Contents> {
    Ok(rules::contents(label, marks.read_unchecked(label.id()).await?.as_ref()))
}

pub(super) async fn in_time<T>(search: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| HostError::Timeout { what: "reading it".into(), limit: SEARCH_TIMEOUT };
    tokio::time::timeout(SEARCH_TIMEOUT, search).await.map_err(late)?
}
