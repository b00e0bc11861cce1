//! Finds storage that no record accounts for, and records whose storage is out of reach.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use futures::future::join_all;

use crate::{
    backend::{Found, nfs::directory},
    model::{
        error::{Error, Result},
        id::VolumeId,
        label::Label,
        nfs::Export,
        record::{Allocation, Phase, Record},
        sweep::{Contents, Stray},
    },
    node::{Node, marks::MarkState, pool::NamedPool},
    store::Selection,
    work::blocking,
};

/// A pool or an export that hangs must not keep the others from being reported.
const SEARCH_LIMIT: Duration = Duration::from_secs(90);

enum Place<'a> {
    Pool(&'a NamedPool),
    Export(&'a Export),
}

impl Node {
    /// Returns the strays, and what kept any place from being searched.
    pub(super) async fn find_strays(&self, exports: &[Export]) -> (Vec<Stray>, Vec<String>) {
        let open = self.pools.all();
        let pools = open.iter().map(|pool| (format!("pool {}", pool.name), Place::Pool(pool)));
        let exports = exports.iter().map(|export| (format!("export {}", export.source()), Place::Export(export)));
        let places: Vec<(String, Place)> = pools.chain(exports).collect();
        let outcomes = join_all(places.iter().map(|(_, place)| in_time(self.strays_in(place)))).await;
        let (mut strays, mut problems) = (Vec::new(), Vec::new());
        for ((name, _), outcome) in places.iter().zip(outcomes) {
            match outcome {
                Ok(found) => strays.extend(found),
                Err(error) => problems.push(format!("{name} was not searched: {error}")),
            }
        }
        (strays, problems)
    }

    /// A record comes before its storage and goes after it. So storage that is there both before and after
    /// a live list that lacks its record has lost it, and is not merely on its way in or out.
    async fn strays_in(&self, place: &Place<'_>) -> Result<Vec<Stray>> {
        let mut suspects: HashSet<VolumeId> =
            self.inventory(place).await?.into_iter().map(|found| found.label.volume_id).collect();
        let selection = match place {
            Place::Pool(_) if suspects.is_empty() => return Ok(Vec::new()),
            Place::Export(export) if suspects.is_empty() => {
                return self.history.forget(export).await.map(|()| Vec::new());
            }
            Place::Pool(_) => Selection::Node(&self.name),
            Place::Export(export) => self.history.remember((*export).clone()).await.map(|()| Selection::Nfs)?,
        };
        for record in self.store.list(selection).await? {
            suspects.remove(record.id());
        }
        if suspects.is_empty() {
            return Ok(Vec::new());
        }
        let (pool, pool_identity) = match place {
            Place::Pool(pool) => (Some(pool.name.clone()), Some(pool.storage.survey(None).await?.identity)),
            Place::Export(_) => (None, None),
        };
        let mut strays = Vec::new();
        for Found { label, size } in self.inventory(place).await? {
            if suspects.contains(&label.volume_id) {
                let contents = match size {
                    Some(_) => self.contents_of(&label).await?,
                    None => Contents::Unfinished,
                };
                let (pool, pool_identity) = (pool.clone(), pool_identity.clone());
                strays.push(Stray {
                    label,
                    allocation: Allocation { pool, pool_identity, size: size.unwrap_or_default() },
                    contents,
                });
            }
        }
        Ok(strays)
    }

    async fn inventory(&self, place: &Place<'_>) -> Result<Vec<Found>> {
        match *place {
            Place::Pool(pool) => pool.storage.inventory().await,
            Place::Export(export) => {
                let root = self.exports.fresh_root(export).await?;
                let (export, installation) = (export.clone(), self.installation.clone());
                blocking(move || directory::inventory(&root, &export, &installation)).await
            }
        }
    }

    pub(super) async fn contents_of(&self, label: &Label) -> Result<Contents> {
        let mark = self.marks.read(&label.volume_id).await?.filter(|mark| mark.nonce == label.nonce && !mark.staged);
        Ok(match mark.map(|mark| mark.state) {
            Some(MarkState::Filling) => Contents::Unfinished,
            Some(MarkState::Blank) => Contents::Blank,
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
            Ok((storage.survey(None).await?, storage.intact().await?.into_iter().collect::<HashSet<_>>()))
        });
        let look = match look.await {
            // A lock that is held, or a command that is slow, says nothing about the disks.
            Err(error) if !shows_loss(&error) => return Err(error),
            look => look,
        };
        let loss = |record: &Record| match &look {
            Err(error) => Some(error.to_string()),
            Ok((_, intact)) if intact.contains(record.id()) => None,
            Ok((survey, _)) => survey.problem.clone().filter(|_| survey.lacks_a_disk).or_else(|| {
                let made_in = record.status.allocation.as_ref()?.pool_identity.as_ref()?;
                let should_exist = record.status.phase == Phase::Ready || *made_in != survey.identity;
                (should_exist && record.is_managed()).then(|| "it is not in the pool".into())
            }),
        };
        Ok(records.iter().filter_map(|record| Some((record.id().to_string(), loss(record)?))).collect())
    }
}

fn shows_loss(error: &Error) -> bool {
    match error {
        Error::PoolUnusable { .. } => true,
        Error::Io { cause, .. } => matches!(cause.raw_os_error(), Some(nix::libc::ENOENT | nix::libc::EIO)),
        _ => false,
    }
}

async fn in_time<T>(search: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::Timeout { what: "reading it".into(), limit: SEARCH_LIMIT };
    tokio::time::timeout(SEARCH_LIMIT, search).await.map_err(late)?
}
