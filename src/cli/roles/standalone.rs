//! Wires `cistern standalone`: the node and the provisioner in one process, with the records in files.

use std::sync::Arc;

use anyhow::Result;

use super::{Role, metrics::start_metrics};
use crate::{
    backup::target::Targets,
    cli::{args::roles::StandaloneArgs, config_file::read_config, host_name::host_name, reload, state_dir::StateDir},
    controller::{
        backups::{cleanup, pruning},
        changed_blocks::{ChangeTracker, Reach},
        helper_cleanup::start_dropping_helpers,
        provision::{Provisioner, backups::Backups},
    },
    csi::server::Services,
    model::config::{PoolConfig, parse::Config},
    node::{Node, NodeSettings, file_store::FileStore, mounter::sampler::Sampler, pools::Pools},
    work::tasks::Tasks,
};

pub async fn start(args: StandaloneArgs, tasks: Tasks) -> Result<Role> {
    let name = args.node_id.map_or_else(host_name, Ok)?;
    let config = args.config.as_deref().map(|file| read_config(file, &name)).transpose()?;
    let (state, installation) = (StateDir::lock(&args.common.state_dir)?, &args.common.installation);
    let config = config
        .unwrap_or_else(|| Config { pools: vec![PoolConfig::embedded(state.path.join("pool"))], ..Config::default() });
    let targets = Targets::new(state.holder()?, config.backup_targets.clone());
    let pools = Pools::open(&config.pools, installation, false);
    pools.check().await?;

    let store = Arc::new(FileStore::open(&state.path.join("records"), &name)?);
    let settings = NodeSettings {
        cgroup_root: args.agent.cgroup_root.clone(),
        name: &name,
        installation,
        state_dir: &state.path,
        snapshot_dir: state.path.join("snapshots"),
        peer_address: None,
        transfer_rate: args.agent.transfer_rate,
        targets: targets.clone(),
        replicas: None,
    };
    let node = Node::open(settings, pools, store.clone(), tasks.clone()).await?;
    node.reporter.publish().await?;
    node.start(args.common.orphan_grace);
    reload::follow(&tasks, args.config, config, targets.clone(), Some(node.pool_keeper.clone()));
    let metrics = start_metrics(&tasks, args.common.metrics_address, store.clone()).await?;
    Sampler::start(node.mounter.stats.clone(), metrics.clone(), args.agent.sample_interval);
    start_dropping_helpers(&tasks, store.clone());
    let backups = Backups::new(store.clone(), targets, Some(node.cluster().await?));
    cleanup::start(&tasks, store.clone(), None);
    pruning::start(&tasks, backups.clone());
    let provisioner = Provisioner::new(backups, None, false);
    let tracker = Some(ChangeTracker { store, reach: Reach::ThisProcess(node.peer_server.clone()) });
    let services = Services { provisioner: Some(provisioner), tracker, node: Some(node), is_republished: false };
    Ok(Role { endpoint: args.common.endpoint, services, metrics, registration_dir: None, uninstall: None, state })
}
