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
        helper_cleanup::start_dropping_helpers,
        mirrors::Mirrors,
        node_loss::NodeLoss,
        orphan_report::start_sweep,
        pool_events::start_pool_events,
        provision::{Provisioner, tenants::Tenants},
        schedules::Schedules,
        shares::{Shares, config::ShareConfig},
        uninstall::Uninstall,
        watchdog::start_watchdog,
    },
    csi::server::Services,
    host::interfaces,
    kube::lease::Leadership,
    metrics::{Metrics, PoolSample},
    model::{config::PoolConfig, node::PoolReport},
    node::{Node, NodeSettings, file_store::FileStore, mounter::revocation::Revoker, pools::Pools, share_firewall},
    pods::webhook::Webhook,
    store::Store,
    transfer::tls::PeerIdentity,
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

    let store = Arc::new(FileStore::open(&state.path.join("records"), &name)?);
    let settings = NodeSettings {
        cgroup_root: args.throttle.cgroup_root.clone(),
        name: &name,
        installation,
        state_dir: &state.path,
        snapshot_dir: state.path.join("snapshots"),
        peer_address: None,
        transfer_rate: args.throttle.transfer_rate,
    };
    let node = Node::open(settings, pools, store.clone(), tasks.clone()).await?;
    node.reporter.publish().await?;
    node.start(args.common.orphan_grace);
    reload::follow(&tasks, args.config, configs, node.pool_keeper.clone());
    let metrics = start_metrics(&tasks, args.common.metrics_address, store.clone()).await?;
    start_dropping_helpers(&tasks, store.clone());
    let provisioner = Provisioner::new(store.clone(), None, false);
    let tracker = Some(ChangeTracker { store, reach: Reach::ThisProcess(node.peer_server.clone()) });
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
    let tenants = Tenants::new(client.clone());
    LeakGuard::new(tenants.clone(), store.clone()).start(&tasks);
    let provisioner = Provisioner::new(store.clone(), Some(tenants.clone()), share_config.is_some());
    start_watchdog(&provisioner, &tasks);
    start_dropping_helpers(&tasks, store.clone());
    Mirrors::new(tenants, store.clone()).start(&tasks, leadership.clone(), metrics.clone());
    let uninstall = args.deployment.map(|deployment| Uninstall {
        client: client.clone(),
        namespace: args.namespace.clone(),
        deployment,
    });
    if let Some(config) = share_config {
        Shares::new(client, args.namespace, config, store.clone(), provisioner.clone(), metrics.clone())
            .start(&tasks, leadership);
    }
    let tracker = Some(ChangeTracker { store, reach: Reach::Peers(PeerIdentity::generate()?) });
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
    store.follow_requests(&tasks, &args.node_id);

    let pools = Pools::open(&configs, installation, args.host_lvm);
    let settings = NodeSettings {
        cgroup_root: args.throttle.cgroup_root.clone(),
        name: &args.node_id,
        installation,
        state_dir: &state.path,
        snapshot_dir: args.snapshot_dir,
        peer_address: args.peer_ip.map(|ip| (ip, args.peer_port).into()),
        transfer_rate: args.throttle.transfer_rate,
    };
    let node = Node::open(settings, pools, store, tasks.clone()).await?;
    // Before the first report, which has servers admit this node's addresses.
    if args.share_firewall {
        share_firewall::start(&tasks).await;
    }

    node.start(args.common.orphan_grace);
    let (store, ledger) = (node.cx.store.clone(), node.mounter.ledger.clone());
    Arc::new(Revoker { client, store, ledger, cgroup_root: args.throttle.cgroup_root }).start(&tasks);
    reload::follow(&tasks, args.config, configs, node.pool_keeper.clone());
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
