//! `cistern doctor`.

use anyhow::Result;

use super::{args::commands::DoctorArgs, cluster::ClusterArgs, config_file::read_own_config, findings::print_findings};
use crate::{
    backup::target::Targets,
    node::doctor::{Doctor, environment::Environment},
};

pub async fn run(cluster: &ClusterArgs, args: DoctorArgs) -> Result<()> {
    let DoctorArgs { node, installation, kubelet_dir, host_lvm, standalone, replica_port } = args;
    let (pools, targets) = read_own_config(node)?.map(|config| (config.pools, config.backup_targets)).unzip();
    let targets = Targets::for_command_with_files(targets.unwrap_or_default());
    let environment = match (standalone, host_lvm) {
        (true, _) => Environment::Standalone,
        (_, true) => Environment::InPod,
        _ => Environment::BeforeInstalling,
    };
    // A node's host often has no kubeconfig.
    let client = if standalone { None } else { cluster.connect().await.ok() };
    print_findings(
        &Doctor { environment, installation, kubelet_dir, pools, targets, replica_port, client }.examine().await,
    )
}
