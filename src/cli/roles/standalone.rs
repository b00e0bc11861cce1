//! Wires `cistern standalone`: the node and the provisioner in one process, with the records in files.

use std::sync::Arc;

use anyhow::Result;

use super::{Role, metrics::start_metrics};
use crate::{
    cli::{args::roles::StandaloneArgs, config_file::read_config, host_name::host_name, reload, state_dir::StateDir},
    controller::{
        changed_blocks::{ChangeTracker, Reach},
        helper_cleanup::start_dropping_helpers,
        provision::Provisioner,
    },
    csi::server::Services,
    model::config::PoolConfig,
    node::{Node, NodeSettings, file_store::FileStore, pools::Pools},
    work::tasks::Tasks,
};

pub async fn start(args: StandaloneArgs, tasks: Tasks) -> Result<Role> {
    let name = args.node_id.map_or_else(host_name, Ok)?;
    let configs = args.config.as_deref().map(|file| read_config(file, &name)).transpose()?;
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
    let services = Services { provisioner: Some(provisioner), tracker, node: Some(node), is_republished: false };
    Ok(Role { endpoint: args.common.endpoint, services, metrics, registration_dir: None, uninstall: None, state })
}
