//! The flags of the processes that keep running.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use clap::{Args, ValueEnum};

use super::values::{DEFAULT_INSTALLATION, duration, endpoint, peer_ip, plain_name, topology_label};
use crate::model::{intake::parse_rate, parameters::parse_mode, size::Bytes};

#[derive(Args)]
pub struct CommonArgs {
    /// The CSI socket to serve
    #[arg(long, value_name = "unix:///PATH", value_parser = endpoint)]
    pub endpoint: PathBuf,
    /// Where this process keeps its state
    #[arg(long, value_name = "DIR")]
    pub state_dir: PathBuf,
    /// Marks storage as this installation's; never change it once volumes exist
    #[arg(long, value_name = "NAME", default_value = DEFAULT_INSTALLATION, value_parser = plain_name::<63>)]
    pub installation: String,
    /// How long storage that never reached a user may lie without a record before it is removed
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    pub orphan_grace: Duration,
    /// Serve /metrics, /healthz and /readyz; `[::]:PORT` is every address, of IPv4 too
    #[arg(long, value_name = "IP:PORT")]
    pub metrics_address: Option<SocketAddr>,
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct StandaloneArgs {
    #[command(flatten)]
    pub common: CommonArgs,
    /// The pools and backup targets; without it, one file pool named "default" in the state directory
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// This node's name; by default the host name
    #[arg(long, value_name = "NAME", value_parser = plain_name::<253>)]
    pub node_id: Option<String>,
    #[command(flatten)]
    pub agent: AgentArgs,
}

#[derive(Args)]
pub struct ControllerArgs {
    #[command(flatten)]
    pub common: CommonArgs,
    /// The namespace that Cistern is installed in
    #[arg(long, value_name = "NS", value_parser = plain_name::<63>)]
    pub namespace: String,
    /// The nodes' config, of which the controller uses the backup targets
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The controller's own Deployment. If that is gone when the controller stops, the controller takes Cistern's finalizer off all claims
    #[arg(long, value_name = "NAME", value_parser = plain_name::<253>)]
    pub deployment: Option<String>,
    /// When a Node is deleted, delete its local claims and their pods
    #[arg(long)]
    pub node_finalize: bool,
    /// Serve ReadWriteMany claims and shared volumes, with the settings in this file
    #[arg(long, value_name = "FILE")]
    pub share_config: Option<PathBuf>,
    /// The most that a namespace may cause to be stored, unless a ResourceQuota gives it an allowance of its own
    #[arg(long, value_name = "SIZE")]
    pub default_allowance: Option<Bytes>,
    /// How long a leg of a replicated volume may be out of service before another node gets one
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    pub replace_legs_after: Duration,
    /// How often the legs of each replicated volume are compared
    #[arg(long, value_name = "TIME", default_value = "720h", value_parser = duration)]
    pub scrub_interval: Duration,
}

#[derive(Args)]
pub struct WebhookArgs {
    /// The namespace that Cistern is installed in
    #[arg(long, value_name = "NS", value_parser = plain_name::<63>)]
    pub namespace: String,
    /// Where to listen
    #[arg(long, value_name = "IP:PORT")]
    pub address: SocketAddr,
}

#[derive(Args)]
pub struct ServeShareArgs {
    #[arg(long, value_parser = plain_name::<63>)]
    pub name: String,
    #[arg(long)]
    pub volume: PathBuf,
    #[arg(long)]
    pub clients: PathBuf,
    #[arg(long)]
    pub adopt: bool,
    /// The mode of the share's root. By default any user's pod can write there
    #[arg(long, default_value = "777", value_parser = parse_mode)]
    pub mode: u32,
    #[arg(long)]
    pub policy: Option<String>,
    #[arg(long)]
    pub snapshots: Option<PathBuf>,
}

#[derive(Args)]
pub struct NodeArgs {
    #[command(flatten)]
    pub common: CommonArgs,
    /// This node's name in Kubernetes
    #[arg(long, value_name = "NAME", value_parser = plain_name::<253>)]
    pub node_id: String,
    /// The pools and backup targets; without it, the node serves NFS only
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Register with kubelet through this directory, usually /var/lib/kubelet/plugins_registry
    #[arg(long, value_name = "DIR")]
    pub registration_dir: Option<PathBuf>,
    /// Run the host's own lvm, in the namespaces of process 1; for a pod with hostPID
    #[arg(long)]
    pub host_lvm: bool,
    /// Drop connections to shares that would only borrow this node's address; for a pod with hostNetwork
    #[arg(long)]
    pub share_firewall: bool,
    /// Answer OK for any target that is published already; needed if the CSIDriver has requiresRepublish
    #[arg(long)]
    pub requires_republish: bool,
    /// Where to mount snapshots for the servers of shares; the share config's snapshotDir must be the same
    #[arg(long, value_name = "DIR", default_value = crate::model::share::SNAPSHOT_DIR)]
    pub snapshot_dir: PathBuf,
    /// A label of the Node, such as example.com/rack, to repeat in its topology as csi.cistern.dev/rack
    #[arg(long, value_name = "KEY", value_parser = topology_label)]
    pub topology_label: Vec<String>,
    /// Serve copies, moves, mirrors and changed blocks on this address, at which the other nodes reach this one
    #[arg(long, value_name = "IP", value_parser = peer_ip)]
    pub peer_ip: Option<IpAddr>,
    /// The port for that; 0 for any that is free
    #[arg(long, value_name = "PORT", default_value_t = 9809, requires = "peer_ip")]
    pub peer_port: u16,
    /// Serve the legs of replicated volumes on this port, which must be the same on every node
    #[arg(long, value_name = "PORT", requires = "peer_ip", value_parser = clap::value_parser!(u16).range(1..))]
    pub replica_port: Option<u16>,
    /// The most bytes a second for the resync or the scrub of each replicated volume
    #[arg(long, value_name = "SIZE", default_value = "200Mi", value_parser = parse_rate)]
    pub resync_rate: Bytes,
    #[command(flatten)]
    pub agent: AgentArgs,
}

#[derive(Args)]
pub struct AgentArgs {
    /// Where the host's cgroups are, for I/O limits
    #[arg(long, value_name = "DIR", default_value = "/sys/fs/cgroup")]
    pub cgroup_root: PathBuf,
    /// The most bytes a second that each transfer into a pool here may bring, such as 200Mi
    #[arg(long, value_name = "SIZE", value_parser = parse_rate)]
    pub transfer_rate: Option<Bytes>,
    /// How often to sample the fill and the I/O of mounted volumes, for growAt, `top` and the metrics
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    pub sample_interval: Duration,
}
