//! Looks after replicated volumes: fails them over, and keeps the number of legs that they want. Every controller replica
//! runs this, and each write is conditional on the revision that it was decided on.

mod failover;
mod unpin;
pub mod upkeep;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use kube::Client;

use self::{
    failover::Failover,
    unpin::Unpinner,
    upkeep::{Policy, upkeep},
};
use crate::{
    kube::events::{Notice, about_claim},
    model::{failure::Failure, id::VolumeId, record::Record},
    store::{Store, cache::Change, reconcile::reconcile_queue},
    work::{clock, tasks::Tasks},
};

/// Nodes and clocks raise no event here, so the cached records are looked at this often, while there are any.
const INTERVAL: Duration = Duration::from_millis(500);
const CONCURRENCY: usize = 8;

pub fn start(tasks: &Tasks, client: Client, namespace: String, store: Arc<dyn Store>, policy: Policy) {
    Unpinner { client: client.clone(), namespace, store: store.clone() }.start(tasks);
    let failover = Arc::new(Failover { client: client.clone(), store: store.clone() });
    let failovers = reconcile_queue(tasks, CONCURRENCY, move |node| failover.clone().replace_pods(node));
    let mut changes = store.cache().follow_all();
    tasks.background(async move {
        let (mut records, mut pushed) = (BTreeMap::<VolumeId, Arc<Record>>::new(), BTreeSet::new());
        loop {
            if records.is_empty() {
                let Some(change) = changes.recv().await else { return };
                note(&mut records, change);
                continue;
            }
            tokio::time::sleep(INTERVAL).await;
            while let Ok(change) = changes.try_recv() {
                note(&mut records, change);
            }
            let mut due = BTreeSet::new();
            for record in records.values() {
                due.extend(failover::lost_by(&*store, record).map(|node| (node, record.revision.version.clone())));
                look_after(&client, &*store, record, &policy).await;
            }
            due.difference(&pushed).for_each(|(node, _)| failovers.push(node.clone()));
            pushed = due;
        }
    });
}

fn note(records: &mut BTreeMap<VolumeId, Arc<Record>>, Change { before, after }: Change) {
    before.and_then(|before| records.remove(before.id()));
    records.extend(after.filter(|record| record.replication().is_some()).map(|record| (record.id().clone(), record)));
}

async fn look_after(client: &Client, store: &dyn Store, record: &Record, policy: &Policy) {
    let mut wanted = record.clone();
    let news = upkeep(&mut wanted, store.nodes(), policy, clock::now());
    if wanted == *record {
        return;
    }
    match store.update(&wanted).await {
        Err(error) if error.is_conflict() => {}
        Err(error) => tracing::warn!(volume = %record.id(), "{error}"),
        Ok(_) => {
            for message in news {
                tracing::info!(volume = %record.id(), "{message}");
                if let Some(claim) = record.identity.claim.clone() {
                    Notice::normal(about_claim(claim), "LegsChanged", message).post(client).await;
                }
            }
        }
    }
}
