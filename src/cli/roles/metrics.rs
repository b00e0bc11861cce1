//! Starts the metrics of a role, fed with the pools that its store knows of.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;

use crate::{
    host::interfaces,
    metrics::{Metrics, PoolSample, Samples},
    model::node::PoolReport,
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
        Samples { pools: pools.collect(), damaged: damaged.collect() }
    });
    if let Some(address) = address {
        metrics.clone().serve(tasks, interfaces::listen(address).await?);
    }
    Ok(metrics)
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
