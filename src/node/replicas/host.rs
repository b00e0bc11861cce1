//! What a node needs to serve a leg or to be a primary.

use std::{
    fs,
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::sync::OnceCell;

use super::firewall;
use crate::{
    host::{cgroup, command::Tool, nvme::target},
    model::{error::ModelError, replication::REPLICAS, size::Bytes},
    node::error::{NodeError, Result},
    work::tasks::blocking,
};

pub const MODULES: [&str; 6] = ["dm_raid", "raid1", "dm_multipath", "dm_round_robin", "nvme_tcp", "nvmet_tcp"];
const MODPROBE: Tool = Tool { program: "modprobe", package: "kmod" };
const GATE_TIMEOUT: &str = "/sys/module/dm_multipath/parameters/queue_if_no_path_timeout_secs";
/// How often the rules are put back: a firewall manager may flush every table when it reloads.
const FIREWALL_INTERVAL: Duration = Duration::from_mins(1);

pub struct ReplicaSettings {
    /// Where this node serves its legs. Every node must use the same port.
    pub address: SocketAddr,
    /// The most bytes a second for each volume's resync or scrub.
    pub resync_rate: Bytes,
}

pub struct ReplicaHost {
    pub settings: ReplicaSettings,
    cgroup_root: PathBuf,
    prepared: OnceCell<()>,
}

impl ReplicaHost {
    pub fn new(settings: ReplicaSettings, cgroup_root: PathBuf) -> Self {
        Self { settings, cgroup_root, prepared: OnceCell::new() }
    }

    /// Loads the modules and installs the firewall, once. Fails while the host lacks something.
    pub async fn ensure_ready(&self) -> Result<()> {
        let prepare = async || {
            MODPROBE.command().arg("--all").args(MODULES).query().await?;
            blocking(target::prepare).await?;
            firewall::apply(self.settings.address, None).await
        };
        self.prepared.get_or_try_init(prepare).await?;
        let root = self.cgroup_root.clone();
        blocking(move || match unsafe_settings(&root).pop() {
            Some((problem, fix)) => Err(NodeError::from(ModelError::invalid(REPLICAS, format!("{problem}; {fix}")))),
            None => Ok(()),
        })
        .await
    }

    /// Lets `primary` connect to this node's legs, for a minute.
    pub async fn admit(&self, primary: IpAddr) -> Result<()> {
        Ok(firewall::apply(self.settings.address, Some(primary)).await?)
    }

    /// Never returns.
    pub async fn keep_firewall(&self) {
        loop {
            tokio::time::sleep(FIREWALL_INTERVAL).await;
            if self.prepared.initialized()
                && let Err(error) = firewall::apply(self.settings.address, None).await
            {
                tracing::error!("other machines may be able to reach this node's legs: {error}");
            }
        }
    }
}

/// The settings of the host under which a write could be lost, each with its fix. Blocks.
pub fn unsafe_settings(cgroup_root: &Path) -> Vec<(String, String)> {
    let gives_up = fs::read_to_string(GATE_TIMEOUT).is_ok_and(|seconds| seconds.trim() != "0");
    let gives_up = gives_up
        .then(|| ("dm-multipath gives up on held writes after a time".into(), format!("write 0 to {GATE_TIMEOUT}")));
    let is_blind = (!cgroup::has_pods(cgroup_root)).then(|| {
        let problem =
            format!("the pods' cgroups are not under {}, so a failover could not end them", cgroup_root.display());
        (problem, "start kubelet, or correct --cgroup-root".into())
    });
    gives_up.into_iter().chain(is_blind).collect()
}
