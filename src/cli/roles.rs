//! Puts the parts together for each role.

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::Result;

use super::{
    args::{
        ClusterArgs,
        roles::{ControllerArgs, NodeArgs, StandaloneArgs, WebhookArgs},
    },
    reload,
    setup::{self, StateDir},
};
use crate::{
    controller::{
        changed_blocks::{ChangeTracker, Reach},
        guard::LeakGuard,
        mirrors::Mirrors,
        node_loss::NodeLoss,
        orphan_report::start_sweep,
        pool_events::start_pool_events,
        provision::Provisioner,
        schedules::Schedules,
        shares::{Shares, config::ShareConfig},
        uninstall::Uninstall,
    },
    csi::server::Services,
    host::interfaces,
    kube::lease::Leadership,
    metrics::{Metrics, PoolSample},
    model::{config::PoolConfig, node::PoolReport},
    node::{Node, Site, file_store::EmbeddedStore, pools::Pools, share_firewall},
    pods::webhook::Webhook,
    storage::throttle::Throttle,
    store::Store,
    transfer::tls::Identity,
    work::tasks::Tasks,
};

/// A role that is ready to serve.
pub struct Role {
    pub endpoint: PathBuf,
    pub services: Services,
    pub metrics: Arc<Metrics>,
    pub registration_dir: Option<PathBuf>,
    pub uninstall: Option<Uninstall>,
    pub state: StateDir,
}

pub async fn standalone(args: StandaloneArgs, tasks: Tasks) -> Result<Role> {
    let name = args.node_id.map_or_else(setup::host_name, Ok)?;
    let configs = args.config.as_deref().map(|file| setup::read_config(file, &name)).transpose()?;
    let (state, installation) = (StateDir::lock(&args.common.state_dir)?, &args.common.installation);
    let configs = configs.unwrap_or_else(|| vec![PoolConfig::embedded(state.path.join("pool"))]);
    let pools = Pools::open(&configs, installation, false);
    pools.check().await?;

    let store = Arc::new(EmbeddedStore::open(&state.path.join("records"), &name)?);
    let site = Site {
        name: &name,
        installation,
        state_dir: &state.path,
        gallery: state.path.join("snapshots"),
        transfer_rate: args.throttle.transfer_rate,
    };
    let node =
        Node::open(site, pools, Throttle { cgroup_root: args.throttle.cgroup_root }, store.clone(), tasks.clone())
            .await?;
    node.publish_report().await?;
    node.start_agent(args.common.orphan_grace);
    reload::follow(&tasks, args.config, configs, node.clone());
    let metrics = start_metrics(&tasks, args.common.metrics_address, store.clone()).await?;
    let provisioner = Provisioner::new(store, None, false);
    provisioner.start_dropping_helpers(&tasks);
    let tracker = Some(ChangeTracker { provisioner: provisioner.clone(), reach: Reach::ThisProcess(node.clone()) });
    let services = Services { provisioner: Some(provisioner), tracker, node: Some(node) };
    Ok(Role { endpoint: args.common.endpoint, services, metrics, registration_dir: None, uninstall: None, state })
}

pub async fn controller(cluster: &ClusterArgs, args: ControllerArgs, tasks: Tasks) -> Result<Role> {
    let share_config = args.share_config.map(|file| setup::read_file(&file, ShareConfig::parse)).transpose()?;
    let state = StateDir::lock(&args.common.state_dir)?;
    let (client, store) = cluster.connect_to_installation().await?;
    let metrics = start_metrics(&tasks, args.common.metrics_address, store.clone()).await?;
    tracing::info!(namespace = args.namespace, "reading records and nodes");
    // A half-loaded view would place volumes wrongly and report no capacity.
    for synced in store.follow_records(&tasks, None).into_iter().chain(store.follow_nodes(&tasks)) {
        synced.await?;
    }

    start_sweep(&tasks, client.clone(), store.clone(), metrics.clone(), args.common.orphan_grace);
    NodeLoss { client: client.clone(), store: store.clone(), finalize: args.node_finalize }.start(&tasks);
    start_pool_events(&tasks, client.clone());
    let leadership = Leadership::contend(&tasks, client.clone(), args.namespace.clone());
    Schedules::start(&tasks, client.clone(), store.clone(), leadership.clone());
    let guard = LeakGuard::new(client.clone(), store.clone());
    guard.start(&tasks);
    let tenants = guard.tenants();
    let provisioner = Provisioner::new(store.clone(), Some(guard), share_config.is_some());
    provisioner.start_steward(&tasks);
    provisioner.start_dropping_helpers(&tasks);
    Mirrors::new(tenants, store.clone(), provisioner.clone()).start(&tasks, leadership.clone(), metrics.clone());
    let uninstall = args.deployment.map(|deployment| Uninstall {
        client: client.clone(),
        namespace: args.namespace.clone(),
        deployment,
    });
    if let Some(config) = share_config {
        Shares::new(client, args.namespace, config, store, provisioner.clone(), metrics.clone())
            .start(&tasks, leadership);
    }
    let tracker = Some(ChangeTracker { provisioner: provisioner.clone(), reach: Reach::Peers(Identity::generate()?) });
    let services = Services { provisioner: Some(provisioner), tracker, node: None };
    Ok(Role { endpoint: args.common.endpoint, services, metrics, registration_dir: None, uninstall, state })
}

/// It starts with a broken pool or with the API server down: the node's other volumes must still be served.
pub async fn node(cluster: &ClusterArgs, args: NodeArgs, tasks: Tasks) -> Result<Role> {
    let configs =
        args.config.as_deref().map(|file| setup::read_config(file, &args.node_id)).transpose()?.unwrap_or_default();
    let (state, installation) = (StateDir::lock(&args.common.state_dir)?, &args.common.installation);
    let (client, store) = cluster.connect_as_node(args.topology_label).await?;
    let metrics = start_metrics(&tasks, args.common.metrics_address, store.clone()).await?;
    store.follow_records(&tasks, Some(&args.node_id));
    store.follow_errands(&tasks, &args.node_id);

    let pools = Pools::open(&configs, installation, args.host_lvm);
    let site = Site {
        name: &args.node_id,
        installation,
        state_dir: &state.path,
        gallery: args.snapshot_dir,
        transfer_rate: args.throttle.transfer_rate,
    };
    let node =
        Node::open(site, pools, Throttle { cgroup_root: args.throttle.cgroup_root }, store, tasks.clone()).await?;
    // Before the first report, which has servers admit this node's addresses.
    if args.share_firewall {
        share_firewall::start(&tasks).await;
    }
    if let Some(ip) = args.peer_ip {
        node.serve_peers((ip, args.peer_port).into()).await?;
    }
    node.start_agent(args.common.orphan_grace);
    node.start_ending_withdrawn_access(client);
    reload::follow(&tasks, args.config, configs, node.clone());
    let services = Services { node: Some(node), ..Services::default() };
    Ok(Role {
        endpoint: args.common.endpoint,
        services,
        metrics,
        registration_dir: args.registration_dir,
        uninstall: None,
        state,
    })
}

pub async fn webhook(
    cluster: &ClusterArgs,
    WebhookArgs { namespace, address }: WebhookArgs,
    tasks: &Tasks,
) -> Result<()> {
    Ok(Webhook { client: cluster.connect().await?, namespace }.serve(tasks, address).await?)
}

/// Without an address, metrics are collected and not served.
async fn start_metrics(tasks: &Tasks, address: Option<SocketAddr>, store: Arc<dyn Store>) -> Result<Arc<Metrics>> {
    let metrics = Metrics::new(move || {
        let nodes = store.nodes().all();
        nodes.iter().flat_map(|node| node.report.pools.iter().map(|pool| pool_sample(&node.name, pool))).collect()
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
        data_percent: pool.fullness.map(|fullness| fullness.data_percent),
        metadata_percent: pool.fullness.and_then(|fullness| fullness.metadata_percent),
        is_usable: pool.problem.is_none(),
    }
}
