//! Mirrors: a claim that follows another from a second node, until it is promoted. What has been done is in the
//! intake of that claim's record, so a new leader goes on where the last one stopped.
//!
//! A decision can touch several mirrors and their sources, so each is made under the lock of their namespace. Nothing
//! waits for an agent under that lock.

mod follow;
mod next;
mod promote;
mod relationship;
mod replaced;
mod round;
mod together;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use kube::{Api, runtime::watcher};
use tokio::sync::OwnedMutexGuard;

use super::{error::Result, provision::tenants::Tenants};
use crate::{
    kube::{crds::mirrors::MirrorRelationship, error::ApiError, informer::inform, lease::Leadership},
    metrics::Metrics,
    model::{claim::ClaimName, id::VolumeId, record::Record},
    store::{Store, cache::Change, reconcile::reconcile_queue},
    work::{
        clock,
        locks::Locks,
        tasks::{Tasks, locked},
    },
};

const TICK: Duration = Duration::from_secs(1);
const WIDTH: usize = 16;
/// In seconds, the longest between two looks at a relationship.
const LONGEST_PAUSE: i64 = 60;
/// In seconds, between two looks at a relationship that waits for something.
const RETRY: i64 = 5;

pub struct Mirrors {
    tenants: Tenants,
    store: Arc<dyn Store>,
    /// When each relationship is next to be looked at, in seconds since 1970.
    agenda: Mutex<HashMap<ClaimName, i64>>,
    /// The volumes that are mirrors now, each with its relationship.
    followers: Mutex<HashMap<VolumeId, ClaimName>>,
    namespaces: Locks,
}

impl Mirrors {
    pub fn new(tenants: Tenants, store: Arc<dyn Store>) -> Arc<Self> {
        let (agenda, followers, namespaces) = (Mutex::default(), Mutex::default(), Locks::default());
        Arc::new(Self { tenants, store, agenda, followers, namespaces })
    }

    pub fn start(self: Arc<Self>, tasks: &Tasks, leadership: Leadership, metrics: Arc<Metrics>) {
        self.clone().start_watching_replaced(tasks, leadership.clone());
        let (mirrors, mut generations) = (self.clone(), HashMap::new());
        let api = Api::<MirrorRelationship>::all(self.tenants.client().clone());
        inform(tasks, api, watcher::Config::default(), move |seen, found| {
            let name = ClaimName { namespace: seen.namespace.clone().unwrap_or_default(), name: seen.name.clone() };
            // Its own writes of the status must not wake it.
            let is_news = match found.map(|found| (found.metadata.uid, found.metadata.generation)) {
                Some(generation) => generations.insert(name.clone(), generation.clone()) != Some(generation),
                None => generations.remove(&name).is_some(),
            };
            if is_news {
                mirrors.look_by(name, 0);
            }
        });

        let mirrors = self.clone();
        let queue = reconcile_queue(tasks, WIDTH, move |name| mirrors.clone().reconcile(name));
        let (mut changes, mut ticks) = (self.store.cache().follow_all(), tokio::time::interval(TICK));
        tasks.background(async move {
            loop {
                tokio::select! {
                    Some(change) = changes.recv() => self.notice(&change, &metrics),
                    _ = ticks.tick() => {}
                }
                if leadership.is_held() {
                    let now = clock::now();
                    locked(&self.agenda).extract_if(|_, due| *due <= now).for_each(|(name, _)| queue.push(name));
                }
            }
        });
    }

    fn notice(&self, Change { before, after }: &Change, metrics: &Metrics) {
        let mut followers = locked(&self.followers);
        let was = before.as_ref().and_then(|record| followers.remove(record.id()));
        let is = after.as_ref().and_then(|record| Some((record.id(), record.mirror()?)));
        if let Some((id, mirror)) = is {
            followers.insert(id.clone(), mirror.relationship.clone());
            metrics.mirror_lag.set(&mirror.relationship.namespace, &mirror.relationship.name, Some(mirror.as_of));
        } else if let Some(ClaimName { namespace, name }) = &was {
            metrics.mirror_lag.set(namespace, name, None);
        }
        let gist = |record: &Arc<Record>| {
            (
                record.desired.state,
                record.mirror().is_some(),
                record.passes().finished().is_some(),
                record.passes().has_lost_its_source(),
                record.passes().round().cloned(),
                record.obstacle().map(String::from),
            )
        };
        let name = is.map(|(_, mirror)| mirror.relationship.clone()).or(was);
        if let Some(name) = name.filter(|_| before.as_ref().map(gist) != after.as_ref().map(gist)) {
            self.look_by(name, 0);
            let rounds = [before, after].into_iter().flatten().filter_map(|record| record.passes().round());
            for companion in rounds.flat_map(|round| &round.mirrors).filter_map(|id| followers.get(id)) {
                self.look_by(companion.clone(), 0);
            }
        }
    }

    async fn lock(&self, namespace: &str) -> Result<OwnedMutexGuard<()>> {
        Ok(self
            .namespaces
            .acquire(namespace)
            .await
            .map_err(|_| ApiError::Conflict(format!("a mirror in {namespace}")))?)
    }

    fn look_by(&self, name: ClaimName, time: i64) {
        locked(&self.agenda).entry(name).and_modify(|due| *due = time.min(*due)).or_insert(time);
    }
}
