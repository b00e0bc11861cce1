//! Finds storage that no record accounts for, and records whose storage is out of reach.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt,
    time::Duration,
};

use futures::future::join_all;

use crate::{
    host::error::HostError,
    model::{
        cluster::{Membership, Owner},
        id::VolumeId,
        label::Label,
        nfs::Export,
        record::{Allocation, Phase, Record},
        size::Bytes,
        sweep::{Contents, Stray},
    },
    node::{
        Node,
        error::{NodeError, Result},
        marks::MarkState,
        pool::NamedPool,
    },
    storage::{error::StorageError, nfs::directory, pool_status::LabelledVolume},
    store::Selection,
    work::tasks::blocking,
};

/// A pool or an export that hangs must not keep the others from being reported.
const SEARCH_LIMIT: Duration = Duration::from_secs(90);

pub(super) enum Place<'a> {
    Pool(&'a NamedPool),
    Export(&'a Export),
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pool(pool) => write!(f, "pool {}", pool.name),
            Self::Export(export) => write!(f, "export {}", export.source()),
        }
    }
}

#[derive(Default)]
pub(super) struct Search {
    pub strays: Vec<Stray>,
    /// Storage with a record, whose label lacks its cluster or its use.
    pub behind: Vec<VolumeId>,
    /// Whether this installation has anything there at all.
    has_storage: bool,
}

impl Node {
    /// Searches every pool and these exports. Returns what it found, and what kept any place from being searched.
    pub(super) async fn find_strays(&self, exports: &[Export]) -> (Search, Vec<String>) {
        let (mut all, mut problems) = (Search::default(), Vec::new());
        let membership = self.refresh_membership().await;
        let membership = membership.inspect_err(|error| problems.push(format!("the cluster is unknown: {error}"))).ok();
        let search = async |place: &Place<'_>| {
            let found = self.search(place, membership.as_ref()).await?;
            if let (Place::Export(export), false) = (place, found.has_storage) {
                self.history.forget(export).await?;
            }
            Ok::<_, NodeError>(found)
        };
        let open = self.pools.all();
        let mut places: Vec<Place> = exports.iter().map(Place::Export).collect();
        places.extend(open.iter().map(|pool| Place::Pool(pool)));
        let outcomes = join_all(places.iter().map(&search)).await;
        for (place, outcome) in places.iter().zip(outcomes) {
            match outcome {
                Ok(found) => {
                    all.strays.extend(found.strays);
                    all.behind.extend(found.behind);
                }
                Err(error) => problems.push(format!("{place} was not searched: {error}")),
            }
        }
        (all, problems)
    }

    /// Without a `membership`, no storage counts as this cluster's.
    pub(super) async fn search(&self, place: &Place<'_>, membership: Option<&Membership>) -> Result<Search> {
        let epoch = *self.searches.epoch.borrow();
        let mut found = in_time(self.strays_in(place)).await?;
        if let Some(membership) = membership {
            let owners = membership.owners(&found.strays.iter().map(|stray| &stray.label).collect::<Vec<_>>());
            found.strays.iter_mut().zip(owners).for_each(|(stray, owner)| stray.owner = owner);
        }
        self.searches.note(place, epoch, &found.strays);
        Ok(found)
    }

    /// A record comes before its storage and goes after it. So storage that is there both before and after
    /// a live list that lacks its record has lost it, and is not merely on its way in or out.
    async fn strays_in(&self, place: &Place<'_>) -> Result<Search> {
        let mut suspects: HashMap<VolumeId, Label> = self
            .inventory(place)
            .await?
            .into_iter()
            .map(|found| (found.label.volume_id.clone(), found.label))
            .collect();
        let mut search = Search { has_storage: !suspects.is_empty(), ..Search::default() };
        let selection = match place {
            _ if suspects.is_empty() => return Ok(search),
            Place::Pool(_) => Selection::Node(&self.name),
            Place::Export(export) => self.history.remember((*export).clone()).await.map(|()| Selection::Nfs)?,
        };
        for record in self.store.list(selection).await? {
            if let Some(label) = suspects.remove(record.id())
                && self.is_label_behind(&record, &label).await
            {
                search.behind.push(label.volume_id);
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
        for LabelledVolume { label, size } in self.inventory(place).await? {
            if suspects.contains_key(&label.volume_id) {
                let contents = match size {
                    Some(_) => self.contents_of(&label).await?,
                    None => Contents::Unfinished,
                };
                search.strays.push(Stray {
                    allocation: Allocation { size: size.unwrap_or_default(), ..allocation.clone() },
                    contents,
                    owner: if label.cluster.is_some() { Owner::UnknownCluster } else { Owner::Unmarked },
                    damaged: intact.as_ref().is_some_and(|intact| !intact.contains(&label.volume_id)),
                    label,
                });
            }
        }
        Ok(search)
    }

    async fn inventory(&self, place: &Place<'_>) -> Result<Vec<LabelledVolume>> {
        match *place {
            Place::Pool(pool) => pool.storage.inventory().await.map_err(NodeError::from),
            Place::Export(export) => {
                let root = self.exports.fresh_root(export).await?;
                let (export, installation) = (export.clone(), self.installation.clone());
                blocking(move || directory::inventory(&root, &export, &installation)).await.map_err(NodeError::from)
            }
        }
    }

    pub(super) async fn contents_of(&self, label: &Label) -> Result<Contents> {
        let mark = self.marks.read_unchecked(&label.volume_id).await?;
        Ok(match mark.filter(|mark| mark.nonce == label.nonce && !mark.staged).map(|mark| mark.state) {
            _ if label.used && !label.unfinished => Contents::Unknown,
            Some(MarkState::Filling) if label.unfinished => Contents::Unfinished,
            // The mark may be a restored one. A copy may be whole, and the bytes of any other volume will tell.
            Some(MarkState::Filling) if label.source.is_some() => Contents::Unknown,
            Some(MarkState::Filling | MarkState::Blank) => Contents::Blank,
            None if label.unfinished => Contents::Suspect,
            Some(MarkState::Formatting | MarkState::Closed) | None => Contents::Unknown,
        })
    }

    /// The ids of the pool's volumes and snapshots whose data is out of reach, each with the reason.
    pub(super) async fn find_lost(&self, pool: &str) -> Result<BTreeMap<String, String>> {
        let mut records = self.store.list(Selection::Node(&self.name)).await?;
        records.retain(|record| record.pool() == Some(pool) && record.status.allocation.is_some());
        let Some(first) = records.first() else { return Ok(BTreeMap::new()) };
        let look = in_time(async {
            let storage = &self.pools.of(first)?.storage;
            Ok((storage.status(None).await?, storage.intact().await?.into_iter().collect::<HashSet<_>>()))
        });
        let look = match look.await {
            // A lock that is held, or a command that is slow, says nothing about the disks.
            Err(error) if !shows_loss(&error) => return Err(error),
            look => look,
        };
        let loss = |record: &Record| match &look {
            Err(error) => Some(error.to_string()),
            Ok((_, intact)) if intact.contains(record.id()) => None,
            Ok((status, _)) => status.problem.clone().filter(|_| status.lacks_a_disk).or_else(|| {
                let made_in = record.status.allocation.as_ref()?.pool_identity.as_ref()?;
                let should_exist = record.status.phase == Phase::Ready || *made_in != status.identity;
                (should_exist && record.is_managed()).then(|| "it is not in the pool".into())
            }),
        };
        Ok(records.iter().filter_map(|record| Some((record.id().to_string(), loss(record)?))).collect())
    }
}

fn shows_loss(error: &NodeError) -> bool {
    match error {
        NodeError::Storage(StorageError::PoolUnusable { .. }) => true,
        NodeError::Host(HostError::Io { cause, .. }) => {
            matches!(cause.raw_os_error(), Some(nix::libc::ENOENT | nix::libc::EIO))
        }
        _ => false,
    }
}

async fn in_time<T>(search: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| HostError::Timeout { what: "reading it".into(), limit: SEARCH_LIMIT };
    tokio::time::timeout(SEARCH_LIMIT, search).await.map_err(late)?
}
