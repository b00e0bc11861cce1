//! Starts the metrics of a role, fed with the pools that its store knows of.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;

use crate::{
    host::interfaces,
    metrics::{Lag, Metrics, PoolSample, ReplicaSample, Samples},
    model::{backup::upload::BackupAge, node::PoolReport, record::Record, replication::reports::Activity},
    store::Store,
    work::tasks::Tasks,
};

/// Starts collecting metrics, and serves them if there is an address.
pub(super) async fn start_metrics(
    tasks: &Tasks,
    address: Option<SocketAddr>,
    store: Arc<dyn Store>,
) -> Result<Arc<Metrics>> {
    let metrics = Metrics::new(move || {
        let nodes = store.nodes().all();
        let pools = nodes.iter().flat_map(|node| node.report.pools.iter().map(|pool| pool_sample(&node.name, pool)));
        let damaged = nodes.iter().map(|node| (node.name.clone(), node.report.damage.len()));
        // An agent knows no nodes, and leaves the replicas to the controller.
        let replicas = store.cache().select(|record| !nodes.is_empty() && record.replication().is_some());
        Samples {
            pools: pools.collect(),
            damaged: damaged.collect(),
            backup_age: backup_age(&*store),
            replicas: replicas.iter().filter_map(|record| replica_sample(record)).collect(),
        }
    });
    if let Some(address) = address {
        metrics.clone().serve(tasks, interfaces::listen(address).await?);
    }
    Ok(metrics)
}

/// By claim. A volume that has no claim goes by its own name, in no namespace.
fn backup_age(store: &dyn Store) -> Lag {
    let ages = Lag::default();
    for volume in
        store.cache().select(|record| record.last_backup().is_some() && record.is_usable() && !record.is_fenced())
    {
        match volume.last_backup() {
            Some(BackupAge { as_of, claim: Some(claim) }) => ages.set(&claim.namespace, &claim.name, Some(*as_of)),
            age => ages.set("", &volume.identity.volume_name, age.map(|age| age.as_of)),
        }
    }
    ages
}

fn replica_sample(record: &Record) -> Option<ReplicaSample> {
    let replication = record.replication().filter(|_| record.is_usable())?;
    let ((namespace, name), array) =
        (record.identity.metric_labels(), record.status.array.as_deref().cloned().unwrap_or_default());
    let in_service = replication.members.current().filter(|leg| !record.status.report_of(&leg.node).is_down);
    Some(ReplicaSample {
        namespace,
        name,
        wanted: replication.wanted,
        in_service: if array.disputed_by.is_some() { 0 } else { in_service.count().try_into().ok()? },
        resync_percent: (array.activity == Some(Activity::Resync)).then_some(array.percent),
        differences: array.differences.0,
    })
}

fn pool_sample(node: &str, pool: &PoolReport) -> PoolSample {
    PoolSample {
        node: node.into(),
        pool: pool.name.clone(),
        size: pool.fullness.map(|fullness| fullness.size.0),
        available: pool.space.available.0,
        wiping: pool.wiping.unwrap_or_default().0,
        data_percent: pool.fullness.map(|fullness| fullness.data_percent),
        metadata_percent: pool.fullness.and_then(|fullness| fullness.metadata_percent),
        is_usable: pool.problem.is_none(),
    }
}
