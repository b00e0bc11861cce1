//! The flags of the commands that an operator runs.

use std::{path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};

use super::values::{DEFAULT_INSTALLATION, duration, endpoint, plain_name, volume_id};
use crate::model::{id::VolumeId, intake::parse_rate, size::Bytes};

#[derive(Args)]
pub struct ListArgs {
    /// Only what is on this node
    #[arg(long, value_name = "NAME", value_parser = plain_name::<253>)]
    pub node: Option<String>,
    /// Only what is in this pool
    #[arg(long, value_name = "NAME", value_parser = plain_name::<63>)]
    pub pool: Option<String>,
    /// Put the largest, or the fullest, first
    #[arg(long, value_name = "COLUMN")]
    pub sort_by: Option<SortBy>,
    /// List every namespace, and also what has no claim
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
    #[arg(long, short, value_name = "FORMAT")]
    pub output: Option<Output>,
    /// Ask a `cistern standalone` on this socket, and not a cluster
    #[arg(long, value_name = "unix:///PATH", value_parser = endpoint)]
    pub endpoint: Option<PathBuf>,
}

#[derive(Args)]
pub struct TopArgs {
    #[command(flatten)]
    pub list: ListArgs,
    /// Print the figures once, as it does when its output is no terminal
    #[arg(long)]
    pub once: bool,
}

#[derive(Args)]
pub struct PassphrasesArgs {
    #[command(flatten)]
    pub list: ListArgs,
    /// Compare with the files `passphrase` and `previousPassphrases` in this directory, and read no Secret
    #[arg(long, value_name = "DIR")]
    pub secret_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Output {
    Wide,
    Json,
    Yaml,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SortBy {
    Size,
    #[value(alias = "used")]
    Use,
}

#[derive(Args)]
pub struct NodeConfigArgs {
    /// The config whose pools and backup targets to check
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// This node's name, for a config that has pools for single nodes; by default the host name
    #[arg(long, value_name = "NAME", env = "NODE_NAME", value_parser = plain_name::<253>)]
    pub node_id: Option<String>,
}

#[derive(Args)]
pub struct DisksArgs {
    #[command(flatten)]
    pub node: NodeConfigArgs,
    /// Look from Cistern's node pod, with the host's own lvm
    #[arg(long)]
    pub host_lvm: bool,
    #[arg(long, short, value_name = "FORMAT")]
    pub output: Option<Output>,
}

#[derive(Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    pub node: NodeConfigArgs,
    /// The name that marks this installation's storage
    #[arg(long, value_name = "NAME", default_value = DEFAULT_INSTALLATION, value_parser = plain_name::<63>)]
    pub installation: String,
    /// What the chart's node.kubeletDir is, or is to be
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    pub kubelet_dir: PathBuf,
    /// Check from Cistern's node pod, with the host's own lvm
    #[arg(long, conflicts_with = "standalone")]
    pub host_lvm: bool,
    /// Check for `cistern standalone`, which needs no kubelet, and every tool on the machine itself
    #[arg(long)]
    pub standalone: bool,
    /// Also check for serving replicas on this port
    #[arg(long, value_name = "PORT", conflicts_with = "standalone")]
    pub replica_port: Option<u16>,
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
    /// Cancel an adoption that has not taken the storage over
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
    /// Cancel the move, and delete its copy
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
    /// Cancel the drain, and the move that it is at
    #[arg(long, conflicts_with_all = ["to", "dry_run"])]
    pub abort: bool,
    #[command(flatten)]
    pub moving: MovingArgs,
}

#[derive(Args)]
pub struct RevertArgs {
    /// The claim; by default the one that the snapshot was taken of
    #[arg(value_name = "[NAMESPACE/]CLAIM")]
    pub claim: Option<String>,
    /// A VolumeSnapshot of the claim, or a VolumeGroupSnapshot, all of whose claims then go back
    #[arg(long, value_name = "SNAPSHOT", value_parser = plain_name::<253>)]
    pub to: String,
    /// Evict the pods that have the volume; without this, such a pod is a refusal
    #[arg(long)]
    pub stop_pods: bool,
    /// Only show what would be done
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
    /// How long it may fail to get on before the volume is given back as it was
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = duration)]
    pub timeout: Duration,
}

#[derive(Args)]
pub struct FailoverArgs {
    /// The node whose writes are given up
    #[arg(value_name = "NODE", value_parser = plain_name::<253>)]
    pub node: String,
    /// Only this claim's volume; the node may then be ready
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    pub claim: Option<String>,
    /// Go ahead; without this, only show what would be lost
    #[arg(long)]
    pub accept_data_loss: bool,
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
    /// Only these; a retained volume, a snapshot or another cluster's storage is deleted only if it is named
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
    /// Also take over the storage of this cluster, which must be gone for good
    #[arg(long, value_name = "UID", value_parser = plain_name::<63>)]
    pub from_cluster: Vec<String>,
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
