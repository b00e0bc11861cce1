//! Wires `cistern node`.

use std::sync::Arc;

use anyhow::Result;

use super::{Role, metrics::start_metrics};
use crate::{
    backup::target::Targets,
    cli::{args::roles::NodeArgs, cluster::ClusterArgs, config_file::read_config, reload, state_dir::StateDir},
    csi::server::Services,
    node::{
        Node, NodeSettings,
        mounter::{revocation::Revoker, sampler::Sampler},
        pools::Pools,
        replicas::host::ReplicaSettings,
        share_firewall,
    },
    work::tasks::Tasks,
};

/// Starts the node, even with a broken pool or with the API server down: the node's other volumes must still be served.
pub async fn start(cluster: &ClusterArgs, args: NodeArgs, tasks: Tasks) -> Result<Role> {
    let config = args.config.as_deref().map(|file| read_config(file, &args.node_id)).transpose()?.unwrap_or_default();
    let (state, installation) = (StateDir::lock(&args.common.state_dir)?, &args.common.installation);
    let replicas = (args.peer_ip.zip(args.replica_port))
        .map(|address| ReplicaSettings { address: address.into(), resync_rate: args.resync_rate });
    let leg_node = replicas.as_ref().map(|_| args.node_id.clone());
    let (client, store) = cluster.connect_as_node(args.topology_label, leg_node).await?;
    let metrics = start_metrics(&tasks, args.common.metrics_address, store.clone()).await?;
    store.follow_records(&tasks, Some(&args.node_id));
    store.follow_requests(&tasks, &args.node_id);

    let pools = Pools::open(&config.pools, installation, args.host_lvm);
    let targets = Targets::new(state.holder()?, config.backup_targets.clone());
    let settings = NodeSettings {
        cgroup_root: args.agent.cgroup_root.clone(),
        name: &args.node_id,
        installation,
        state_dir: &state.path,
        snapshot_dir: args.snapshot_dir,
        peer_address: args.peer_ip.map(|ip| (ip, args.peer_port).into()),
        transfer_rate: args.agent.transfer_rate,
        targets: targets.clone(),
        replicas,
    };
    let node = Node::open(settings, pools, store, tasks.clone()).await?;
    // The firewall must be up before the first report, which makes share servers admit this node's addresses.
    if args.share_firewall {
        share_firewall::start(&tasks).await;
    }

    node.start(args.common.orphan_grace);
    Sampler::start(node.mounter.stats.clone(), metrics.clone(), args.agent.sample_interval);
    let (store, ledger) = (node.cx.store.clone(), node.mounter.ledger.clone());
    Arc::new(Revoker { client, store, ledger, cgroup_root: args.agent.cgroup_root }).start(&tasks);
    reload::follow(&tasks, args.config, config, targets, Some(node.pool_keeper.clone()));
    let services = Services { node: Some(node), is_republished: args.requires_republish, ..Services::default() };
    Ok(Role {
        endpoint: args.common.endpoint,
        services,
        metrics,
        registration_dir: args.registration_dir,
        uninstall: None,
        state,
    })
}
