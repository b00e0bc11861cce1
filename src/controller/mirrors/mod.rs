//! Mirrors: a claim that follows another from a second node, until it is promoted. The controller replica that holds
//! the lease runs them. All progress is in the intake of the mirror's record, so a new leader resumes where the last
//! one stopped.
//!
//! A decision can touch several mirrors and their sources, so each is made under the lock of their namespace. Nothing
//! waits for an agent under that lock.

mod agenda;
mod checkpoint;
mod follow;
mod index;
mod locks;
mod namespace;
mod next;
mod placement;
mod promote;
mod records;
mod relationship;
mod replaced;
mod replacement;
mod round;
mod status;
mod terms;
mod together;

use std::{collections::HashMap, sync::Arc, time::Duration};

use kube::{Api, Client, runtime::watcher};

use self::{
    agenda::Agenda,
    index::MirrorIndex,
    locks::{NamespaceLocks, requeue_if_locked},
    relationship::Relationships,
    replaced::ReplacedSources,
};
use crate::{
    kube::{claims::Claims, crds::mirrors::MirrorRelationship, informer::inform, lease::Leadership},
    metrics::Metrics,
    model::claim::ClaimName,
    store::{Store, reconcile::reconcile_queue},
    work::{clock, tasks::Tasks},
};

const TICK: Duration = Duration::from_secs(1);
const CONCURRENCY: usize = 16;

pub fn start(tasks: &Tasks, claims: Claims, store: Arc<dyn Store>, leadership: Leadership, metrics: Arc<Metrics>) {
    let locks = Arc::new(NamespaceLocks::default());
    ReplacedSources { store: store.clone(), claims: claims.clone(), locks: locks.clone() }
        .start(tasks, leadership.clone());

    let agenda = Arc::new(Agenda::default());
    let index = Arc::new(MirrorIndex::default());
    watch_relationships(tasks, claims.client(), agenda.clone());
    let mut changes = store.cache().follow_all();
    let relationships = Arc::new(Relationships { store, claims, locks, agenda: agenda.clone(), index: index.clone() });
    let queue = reconcile_queue(tasks, CONCURRENCY, move |name| {
        let relationships = relationships.clone();
        async move { requeue_if_locked(relationships.reconcile(name).await) }
    });
    let mut ticks = tokio::time::interval(TICK);
    tasks.background(async move {
        loop {
            tokio::select! {
                Some(change) = changes.recv() => index.apply(&change, &agenda, &metrics),
                _ = ticks.tick() => {}
            }
            if leadership.is_held() {
                for name in agenda.take_due(clock::now()) {
                    queue.push(name);
                }
            }
        }
    });
}

/// Wakes a relationship when it is created or deleted, or its spec changes. Writes of its status do not wake it.
fn watch_relationships(tasks: &Tasks, client: &Client, agenda: Arc<Agenda>) {
    let mut generations = HashMap::new();
    inform(tasks, Api::<MirrorRelationship>::all(client.clone()), watcher::Config::default(), move |seen, found| {
        let name = ClaimName { namespace: seen.namespace.clone().unwrap_or_default(), name: seen.name.clone() };
        let is_news = match found.map(|found| (found.metadata.uid, found.metadata.generation)) {
            Some(generation) => generations.insert(name.clone(), generation.clone()) != Some(generation),
            None => generations.remove(&name).is_some(),
        };
        if is_news {
            agenda.look_now(name);
        }
    });
}
