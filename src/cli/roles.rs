//! Puts the parts together for each role.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;

use super::{
    args::{ControllerArgs, NodeArgs, StandaloneArgs, WebhookArgs},
    setup::{self, StateDir},
};
use crate::{
    cluster::{Leadership, LeakGuard, NodeLoss, Schedules, start_pool_events, start_sweep},
    host::cgroup::Throttle,
    metrics::Metrics,
    mirror::Mirrors,
    model::config::PoolConfig,
    node::{Node, Pools, Site},
    provision::{ChangeTracker, Provisioner, Reach},
    share::{ShareConfig, Shares, Webhook},
    store::EmbeddedStore,
    transfer::Identity,
    work::Tasks,
};

/// A role that is ready to serve.
pub struct Role {
    pub endpoint: PathBuf,
    pub provisioner: Option<Arc<Provisioner>>,
    pub tracker: Option<ChangeTracker>,
    pub node: Option<Arc<Node>>,
    pub registration_dir: Option<PathBuf>,
    pub state: StateDir,
}

pub async fn standalone(args: StandaloneArgs, tasks: Tasks) -> Result<Role> {
    let configs = args.config.as_deref().map(setup::read_config).transpose()?;
    let name = args.node_id.map_or_else(setup::host_name, Ok)?;
    let (state, installation) = (StateDir::lock(&args.common.state_dir)?, &args.common.installation);
    let pools = Pools::open(
        configs.unwrap_or_else(|| vec![PoolConfig::embedded(state.path.join("pool"))]),
        installation,
        false,
    );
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
    let provisioner = Provisioner::new(store, None, false);
    provisioner.start_dropping_helpers(&tasks);
    let tracker = Some(ChangeTracker { provisioner: provisioner.clone(), reach: Reach::ThisProcess(node.clone()) });
    Ok(Role {
        endpoint: args.common.endpoint,
        provisioner: Some(provisioner),
        tracker,
        node: Some(node),
        registration_dir: None,
        state,
    })
}

pub async fn controller(args: ControllerArgs, tasks: Tasks) -> Result<Role> {
    let share_config = args.share_config.map(|file| setup::read_file(&file, ShareConfig::parse)).transpose()?;
    let state = StateDir::lock(&args.common.state_dir)?;
    let (client, store) = setup::connect_to_installation().await?;
    tracing::info!(namespace = args.namespace, "reading records and nodes");
    // A half-loaded view would place volumes wrongly and report no capacity.
    for synced in store.follow_records(&tasks, None).into_iter().chain(store.follow_nodes(&tasks)) {
        synced.await?;
    }

    let metrics = Metrics::new();
    if let Some(address) = args.metrics_address {
        metrics.clone().serve(&tasks, address).await?;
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
    Mirrors::new(tenants, store.clone(), provisioner.clone()).start(&tasks, leadership.clone(), metrics);
    if let Some(config) = share_config {
        Shares::new(client, args.namespace, config, store, provisioner.clone()).start(&tasks, leadership);
    }
    Ok(Role {
        endpoint: args.common.endpoint,
        tracker: Some(ChangeTracker { provisioner: provisioner.clone(), reach: Reach::Peers(Identity::generate()?) }),
        provisioner: Some(provisioner),
        node: None,
        registration_dir: None,
        state,
    })
}

/// It starts with a broken pool or with the API server down: the node's other volumes must still be served.
pub async fn node(args: NodeArgs, tasks: Tasks) -> Result<Role> {
    let configs = args.config.as_deref().map(setup::read_config).transpose()?.unwrap_or_default();
    let (state, installation) = (StateDir::lock(&args.common.state_dir)?, &args.common.installation);
    let (_, store) = setup::connect_as_node(args.topology_label).await?;
    store.follow_records(&tasks, Some(&args.node_id));
    store.follow_errands(&tasks, &args.node_id);

    let pools = Pools::open(configs, installation, args.host_lvm);
    let site = Site {
        name: &args.node_id,
        installation,
        state_dir: &state.path,
        gallery: args.snapshot_dir,
        transfer_rate: args.throttle.transfer_rate,
    };
    let node = Node::open(site, pools, Throttle { cgroup_root: args.throttle.cgroup_root }, store, tasks).await?;
    if let Some(ip) = args.peer_ip {
        node.serve_peers((ip, args.peer_port).into()).await?;
    }
    node.start_agent(args.common.orphan_grace);
    Ok(Role {
        endpoint: args.common.endpoint,
        provisioner: None,
        tracker: None,
        node: Some(node),
        registration_dir: args.registration_dir,
        state,
    })
}

pub async fn webhook(WebhookArgs { namespace, address }: WebhookArgs, tasks: &Tasks) -> Result<()> {
    Ok(Webhook { client: setup::connect().await?, namespace }.serve(tasks, address).await?)
}
