//! Finds storage that has this installation's label, and no record.

use std::{collections::HashMap, time::Duration};

use futures::future::join_all;

use super::{
    index::{OrphanIndex, Place},
    labels::is_label_behind,
};
use crate::{
    host::error::HostError,
    model::{
        cluster::{Membership, Owner},
        id::VolumeId,
        label::Label,
        nfs::Export,
        orphan::{Contents, OrphanStorage},
        record::placement::Allocation,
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
        pool_status::LabelledVolume,
    },
    store::Selection,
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
            cx.history.forget(export).await?;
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
    let mut found = in_time(orphans_in(cx, place)).await?;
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
    let mut suspects: HashMap<VolumeId, Label> = inventory(&cx.exports, &cx.installation, place)
        .await?
        .into_iter()
        .map(|found| (found.label.id().clone(), found.label))
        .collect();
    let mut search = Search { has_storage: !suspects.is_empty(), ..Search::default() };
    let selection = match place {
        _ if suspects.is_empty() => return Ok(search),
        Place::Pool(_) => Selection::Node(&cx.name),
        Place::Export(export) => cx.history.remember((*export).clone()).await.map(|()| Selection::Nfs)?,
    };
    for record in cx.store.list(selection).await? {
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
    for LabelledVolume { label, size } in inventory(&cx.exports, &cx.installation, place).await? {
        if suspects.contains_key(label.id()) {
            let contents = match size {
                Some(_) => contents_of(&cx.marks, &label).await?,
                None => Contents::Unfinished,
            };
            search.orphans.push(OrphanStorage {
                allocation: Allocation { size: size.unwrap_or_default(), ..allocation.clone() },
                contents,
                owner: if label.cluster.is_some() { Owner::UnknownCluster } else { Owner::Unmarked },
                damaged: intact.as_ref().is_some_and(|intact| !intact.contains(label.id())),
                label,
            });
        }
    }
    Ok(search)
}

async fn inventory(
    exports: &Exports,
    installation: &str,
    place: &Place<'_>,
) -> Result<Vec<LabelledVolume>, StorageError> {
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
