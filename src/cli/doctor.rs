//! `cistern doctor`.

use anyhow::Result;

use super::{
    args::commands::DoctorArgs, cluster::ClusterArgs, config_file::read_config, findings::print_findings,
    host_name::host_name,
};
use crate::node::doctor::{Doctor, environment::Environment};

pub async fn run(cluster: &ClusterArgs, args: DoctorArgs) -> Result<()> {
    let DoctorArgs { config, node_id, installation, kubelet_dir, host_lvm, standalone } = args;
    let node = node_id.map_or_else(host_name, Ok)?;
    let pools = config.map(|file| read_config(&file, &node)).transpose()?;
    let environment = match (standalone, host_lvm) {
        (true, _) => Environment::Standalone,
        (_, true) => Environment::InPod,
        _ => Environment::BeforeInstalling,
    };
    // A node's host often has no kubeconfig.
    let client = if standalone { None } else { cluster.connect().await.ok() };
    print_findings(&Doctor { environment, installation, kubelet_dir, pools, client }.examine().await)
}
