//! `cistern doctor`: checks that this machine can run Cistern, with one module for each kind of check.
//!
//! Runs as a command of its own, on a host or in the node's pod, so the checks may block. No check leaves a change.

mod backup_targets;
mod cluster;
pub mod environment;
mod isolation;
mod kernel;
mod kubelet;
mod needs;
mod pools;
mod privileges;
mod replicas;
mod system_file;
mod tools;

use std::{path::PathBuf, sync::Arc};

use self::{environment::Environment, needs::Needs};
use crate::{
    backup::target::Targets,
    model::{config::PoolConfig, diagnosis::Findings},
};

pub struct Doctor {
    pub environment: Environment,
    pub installation: String,
    pub kubelet_dir: PathBuf,
    /// `None` if no config was given.
    pub pools: Option<Vec<PoolConfig>>,
    pub targets: Arc<Targets>,
    /// Absent if the node is to serve no replicas.
    pub replica_port: Option<u16>,
    /// The cluster, if this machine is set up to reach one.
    pub client: Option<kube::Client>,
}

impl Doctor {
    pub async fn examine(&self) -> Findings {
        let mut findings = Findings::default();
        let is_privileged = privileges::check_privileges(&mut findings);
        let needs = Needs::of(self.pools.as_deref(), self.environment);
        kernel::check_kernel(self.environment, needs, self.replica_port.is_some(), &mut findings);
        tools::check_tools(self.environment, needs, &mut findings);
        if self.environment != Environment::Standalone {
            kubelet::check_kubelet(self.environment, &self.kubelet_dir, &mut findings);
        }
        if let Some(port) = self.replica_port {
            replicas::check_replicas(self.environment, port, &mut findings);
        }
        if let Some(client) = &self.client {
            cluster::check_limits(client, &mut findings).await;
            cluster::check_snapshots(client, &mut findings).await;
        }
        if is_privileged && self.pools.as_ref().is_none_or(|pools| !pools.is_empty()) {
            isolation::check_udev(self.environment, &mut findings);
            isolation::check_lvm(self.environment, &mut findings).await;
        }
        match &self.pools {
            None => findings.notice("pools", "none was checked", "pass --config"),
            Some(_) if !is_privileged => {}
            Some(pools) => {
                for pool in pools {
                    pools::check_pool(self.environment, &self.installation, pool, &mut findings).await;
                }
            }
        }
        for target in self.targets.all() {
            backup_targets::check_target(&target, &mut findings).await;
        }
        findings
    }
}
