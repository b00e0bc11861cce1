//! The flags. Their doc comments are the `--help` text.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::model::{
    config::parse_duration, id::VolumeId, intake::parse_rate, node::is_plain_name, parameters::parse_mode, size::Bytes,
};

const DEFAULT_INSTALLATION: &str = "default";

/// A CSI driver for node-local LVM volumes and NFS.
#[derive(Parser)]
#[command(name = "cistern", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster options")]
pub struct ClusterArgs {
    /// The kubeconfig file; by default KUBECONFIG, ~/.kube/config or the pod's service account
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The context in it
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace of the claims; by default the context's
    #[arg(long, short, global = true, value_name = "NS", value_parser = plain_name::<63>)]
    pub namespace: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show each node's pools, and how full they are
    Pools(ListArgs),
    /// List volumes, with their claim, node, size, use and health
    Volumes(ListArgs),
    /// List snapshots
    Snapshots(ListArgs),
    /// List the volumes that Cistern serves over NFS itself, and shared volumes
    Shares(ListArgs),
    /// Say what is wrong with a claim or a shared volume, and what to do about it
    Explain {
        #[arg(value_name = "[NAMESPACE/]CLAIM")]
        claim: String,
    },
    /// Check this node, before or after installing; it changes nothing
    Doctor(DoctorArgs),
    /// Serve the controller and the node in one process, without Kubernetes
    Standalone(StandaloneArgs),
    /// Serve the Controller service and run the leak guard
    Controller(ControllerArgs),
    /// Serve the Node service and look after this node's storage
    Node(NodeArgs),
    /// Serve the webhook that gives annotated pods their shared volumes
    Webhook(WebhookArgs),
    /// Make a claim for an LV or an NFS directory that exists already
    Import(ImportArgs),
    /// Turn a claim's volume from another driver's into Cistern's, in place
    Adopt(AdoptArgs),
    /// Move a claim's local volume to another node or pool, copying the bulk while its pods run
    Move(MoveArgs),
    /// Move every local volume off a node
    Drain(DrainArgs),
    /// List storage that has no record and records that have no owner, and delete them on request
    Orphans(OrphansArgs),
    /// Rebuild records and PersistentVolumes from what the storage says about itself
    Recover(RecoverArgs),
    /// Delete the claims and pods that a lost node or disk holds up, and retire their records
    RetireNode(RetireArgs),
    /// Fill a directory from git, HTTP, S3 or SSH, switching to the new contents in one step
    Sync(SyncArgs),
    /// Print the custom resource definitions
    Crds,
    /// Print a script that completes commands and flags in a shell
    Completion { shell: clap_complete::Shell },
    /// Hold back writes for an agent; not for use by hand
    #[command(hide = true)]
    Hold { note: PathBuf },
    /// Run a share's NFS server in its pod; not for use by hand
    #[command(hide = true)]
    ServeShare(ServeShareArgs),
    /// Run a shared volume's syncs in their pod; not for use by hand
    #[command(hide = true)]
    Follow {
        #[command(flatten)]
        sync: SyncArgs,
        #[arg(long, value_parser = duration)]
        interval: Duration,
    },
}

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
    /// Serve /metrics, /healthz and /readyz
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
pub struct ListArgs {
    /// Those of every namespace, and those that have no claim
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
    #[arg(long, short, value_name = "FORMAT")]
    pub output: Option<Output>,
    /// Ask a `cistern standalone` on this socket, and not a cluster
    #[arg(long, value_name = "unix:///PATH", value_parser = endpoint)]
    pub endpoint: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Output {
    Wide,
    Json,
    Yaml,
}

#[derive(Args)]
pub struct DoctorArgs {
    /// The pools to check
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// This node's name, for a config that has pools for single nodes; by default the host name
    #[arg(long, value_name = "NAME", env = "NODE_NAME", value_parser = plain_name::<253>)]
    pub node_id: Option<String>,
    /// The name that marks this installation's storage
    #[arg(long, value_name = "NAME", default_value = DEFAULT_INSTALLATION, value_parser = plain_name::<63>)]
    pub installation: String,
    /// What the chart's node.kubeletDir is, or is to be
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    pub kubelet_dir: PathBuf,
    /// It runs in Cistern's node pod, and uses the host's own lvm
    #[arg(long, conflicts_with = "standalone")]
    pub host_lvm: bool,
    /// Check for `cistern standalone`, which needs no kubelet, and every tool on the machine itself
    #[arg(long)]
    pub standalone: bool,
}

#[derive(Args)]
pub struct StandaloneArgs {
    #[command(flatten)]
    pub common: CommonArgs,
    /// The pools; without it, one file pool named "default" in the state directory
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// This node's name; by default the host name
    #[arg(long, value_name = "NAME", value_parser = plain_name::<253>)]
    pub node_id: Option<String>,
    #[command(flatten)]
    pub throttle: ThrottleArgs,
}

#[derive(Args)]
pub struct ControllerArgs {
    #[command(flatten)]
    pub common: CommonArgs,
    /// The namespace that Cistern is installed in
    #[arg(long, value_name = "NS", value_parser = plain_name::<63>)]
    pub namespace: String,
    /// Its own Deployment. If that is gone when the controller stops, it takes Cistern's finalizer off all claims
    #[arg(long, value_name = "NAME", value_parser = plain_name::<253>)]
    pub deployment: Option<String>,
    /// When a Node is deleted, delete its local claims and their pods
    #[arg(long)]
    pub node_finalize: bool,
    /// Serve ReadWriteMany claims and shared volumes, with the settings in this file
    #[arg(long, value_name = "FILE")]
    pub share_config: Option<PathBuf>,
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
    /// Its pods can be any users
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
    /// The pools; without it, the node serves NFS only
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Register with kubelet through this directory, usually /var/lib/kubelet/plugins_registry
    #[arg(long, value_name = "DIR")]
    pub registration_dir: Option<PathBuf>,
    /// Run the host's own lvm, in the namespaces of process 1; for a pod with hostPID
    #[arg(long)]
    pub host_lvm: bool,
    /// Where to mount snapshots for the servers of shares; the share config's snapshotDir must be the same
    #[arg(long, value_name = "DIR", default_value = crate::model::share::GALLERY)]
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
    #[command(flatten)]
    pub throttle: ThrottleArgs,
}

#[derive(Args)]
pub struct ThrottleArgs {
    /// Where the host's cgroups are, for I/O limits
    #[arg(long, value_name = "DIR", default_value = "/sys/fs/cgroup")]
    pub cgroup_root: PathBuf,
    /// The most bytes a second that each transfer into a pool here may bring, such as 200Mi
    #[arg(long, value_name = "SIZE", value_parser = parse_rate)]
    pub transfer_rate: Option<Bytes>,
}

#[derive(Args)]
pub struct AskingArgs {
    /// How long to wait for each node's agent
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct ImportArgs {
    /// An LV in the class's pool, or a directory on its export
    #[arg(value_name = "NAME")]
    pub original: String,
    /// The claim to make
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    pub claim: String,
    /// The StorageClass that names its pool or its export
    #[arg(long, value_name = "NAME", value_parser = plain_name::<253>)]
    pub class: String,
    /// The node that has the LV
    #[arg(long, value_name = "NAME", value_parser = plain_name::<253>)]
    pub node: Option<String>,
    /// Give it to pods as a raw device
    #[arg(long)]
    pub block: bool,
    /// Only mount it: never rename, grow, copy or delete it
    #[arg(long)]
    pub not_managed: bool,
}

#[derive(Args)]
pub struct AdoptArgs {
    #[arg(value_name = "[NAMESPACE/]CLAIM")]
    pub claim: String,
    /// Only show what would be done
    #[arg(long, conflicts_with = "roll_back")]
    pub dry_run: bool,
    /// Undo an adoption that was cut short
    #[arg(long)]
    pub roll_back: bool,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub asking: AskingArgs,
}

#[derive(Args)]
pub struct MoveArgs {
    #[arg(value_name = "[NAMESPACE/]CLAIM")]
    pub claim: String,
    /// The node that it goes to
    #[arg(long, value_name = "NODE", value_parser = plain_name::<253>, required_unless_present = "abort")]
    pub to: Option<String>,
    /// Give up a move that was cut short, and delete its copy
    #[arg(long, conflicts_with_all = ["to", "dry_run"])]
    pub abort: bool,
    #[command(flatten)]
    pub moving: MovingArgs,
}

#[derive(Args)]
pub struct DrainArgs {
    #[arg(value_name = "NODE", value_parser = plain_name::<253>)]
    pub node: String,
    /// The node that they go to; by default, for each pod's volumes, the one with the most room
    #[arg(long, value_name = "NODE", value_parser = plain_name::<253>)]
    pub to: Option<String>,
    #[command(flatten)]
    pub moving: MovingArgs,
}

#[derive(Args)]
pub struct MovingArgs {
    /// The pool that it goes to; by default one of the same name
    #[arg(long, value_name = "POOL", value_parser = plain_name::<63>)]
    pub pool: Option<String>,
    /// The most bytes a second, such as 100Mi, while its pods run
    #[arg(long, value_name = "SIZE", value_parser = parse_rate)]
    pub bandwidth: Option<Bytes>,
    /// Only show what would be done
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    /// How long a transfer may fail to get on before the move stops, and its pods are let back
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct OrphansArgs {
    /// Only these; a retained volume or a snapshot is deleted only if it is named
    #[arg(value_name = "ID", value_parser = volume_id)]
    pub ids: Vec<VolumeId>,
    /// Destroy them and their data
    #[arg(long)]
    pub delete: bool,
    /// Do not ask first
    #[arg(long, short, requires = "delete")]
    pub yes: bool,
    #[command(flatten)]
    pub asking: AskingArgs,
}

#[derive(Args)]
pub struct RecoverArgs {
    /// Only show what would be done
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub asking: AskingArgs,
}

#[derive(Args)]
pub struct RetireArgs {
    #[arg(value_name = "NAME", value_parser = plain_name::<253>)]
    pub node: String,
    /// The node lives on: retire only the volumes that this pool has lost
    #[arg(long, value_name = "POOL", value_parser = plain_name::<63>)]
    pub pool: Option<String>,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub asking: AskingArgs,
}

#[derive(Args)]
pub struct SyncArgs {
    /// A YAML file with one of the blocks git, http, s3 and ssh
    #[arg(long, value_name = "FILE")]
    pub source: PathBuf,
    /// Where the tree appears; it is made if it is missing
    #[arg(long, value_name = "DIR")]
    pub target: PathBuf,
    /// How long the sync may take
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    pub timeout: Duration,
    /// The most that a download, or the tree, may hold
    #[arg(long, value_name = "SIZE", default_value = "64Gi")]
    pub max_size: Bytes,
    /// The most files, directories and links that the tree may have
    #[arg(long, value_name = "COUNT", default_value_t = 1_000_000)]
    pub max_entries: u64,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    parse_duration(text).ok_or("write a time such as 90s, 30m or 24h")
}

fn peer_ip(text: &str) -> Result<IpAddr, &'static str> {
    text.parse().ok().filter(|ip: &IpAddr| !ip.is_unspecified()).ok_or("write one of this node's own addresses")
}

fn topology_label(text: &str) -> Result<String, &'static str> {
    match text.rsplit('/').next() {
        Some("node" | "zone" | "region") => Err("node, zone and region are in the topology already"),
        Some(name) if is_plain_name(name, 63) => Ok(text.into()),
        _ => Err("write the key of a label, such as example.com/rack"),
    }
}

fn volume_id(text: &str) -> Result<VolumeId, &'static str> {
    VolumeId::parse(text).ok_or("write an id as `cistern orphans` lists it")
}

fn endpoint(text: &str) -> Result<PathBuf, String> {
    const MAX_SOCKET_PATH: usize = 107;
    match text.strip_prefix("unix://").filter(|path| path.starts_with('/')) {
        None => Err("write unix:// and an absolute path, such as unix:///run/cistern/csi.sock".into()),
        Some(path) if path.len() > MAX_SOCKET_PATH => {
            Err(format!("a socket's path can be at most {MAX_SOCKET_PATH} bytes"))
        }
        Some(path) => Ok(path.into()),
    }
}

pub fn plain_name<const MAX_BYTES: usize>(text: &str) -> Result<String, String> {
    if is_plain_name(text, MAX_BYTES) {
        return Ok(text.into());
    }
    Err(format!("use up to {MAX_BYTES} letters, digits, '.', '_' or '-', with a letter or digit at each end"))
}
