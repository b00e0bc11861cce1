//! Wires `cistern controller`: the provisioner, and each reconciler.

use anyhow::Result;

use super::{Role, metrics::start_metrics};
use crate::{
    cli::{args::roles::ControllerArgs, cluster::ClusterArgs, config_file::read_file, state_dir::StateDir},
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
    kube::lease::Leadership,
    transfer::tls::PeerIdentity,
    work::tasks::Tasks,
};

pub async fn start(cluster: &ClusterArgs, args: ControllerArgs, tasks: Tasks) -> Result<Role> {
    let share_config = args.share_config.map(|file| read_file(&file, ShareConfig::parse)).transpose()?;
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
