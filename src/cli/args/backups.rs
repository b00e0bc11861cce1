//! The flags of `cistern backups` and `cistern restore`.

use std::{path::PathBuf, time::Duration};

use clap::{ArgGroup, Args};
use k8s_openapi::jiff::Timestamp;

use super::{
    commands::Output,
    values::{duration, endpoint, plain_name, time},
};

#[derive(Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a flag")]
pub struct BackupsArgs {
    /// List every namespace, as is done unless -n is given
    #[arg(long, short = 'A')]
    pub all_namespaces: bool,
    #[arg(long, short, value_name = "FORMAT", conflicts_with_all = ["forget", "prune"])]
    pub output: Option<Output>,
    /// Forget these backups for good, and prune their data
    #[arg(long, value_name = "ID", num_args = 1..)]
    pub forget: Vec<String>,
    /// Forget them even if another cluster wrote them
    #[arg(long, requires = "forget")]
    pub force: bool,
    /// Do not ask first
    #[arg(long, short, requires = "forget")]
    pub yes: bool,
    /// Remove the data of forgotten and abandoned backups now
    #[arg(long, conflicts_with = "forget")]
    pub prune: bool,
    /// Take the backup targets from this file, and not from the cluster
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Take them from a `cistern standalone` on this socket
    #[arg(long, value_name = "unix:///PATH", value_parser = endpoint, conflicts_with = "config")]
    pub endpoint: Option<PathBuf>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true).args(["claim", "all", "backup"])))]
pub struct RestoreArgs {
    /// The claim that was backed up
    #[arg(value_name = "[NAMESPACE/]CLAIM")]
    pub claim: Option<String>,
    /// Restore every claim of the namespace
    #[arg(long, conflicts_with_all = ["claim", "backup", "name"])]
    pub all: bool,
    /// Use this backup, and not the latest
    #[arg(long, value_name = "ID", conflicts_with_all = ["before", "from_cluster"])]
    pub backup: Option<String>,
    /// Use the latest backup that is no newer than this, such as 2026-05-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub before: Option<Timestamp>,
    /// Use only the backups that this cluster wrote
    #[arg(long, value_name = "UID", value_parser = plain_name::<63>)]
    pub from_cluster: Option<String>,
    /// Make the claims in this namespace; it is created if it is missing
    #[arg(long, value_name = "NS", value_parser = plain_name::<63>)]
    pub to_namespace: Option<String>,
    /// Give the claim this name
    #[arg(long = "as", value_name = "NAME", value_parser = plain_name::<253>)]
    pub name: Option<String>,
    /// The StorageClass; by default the one that each claim had
    #[arg(long, value_name = "NAME", value_parser = plain_name::<253>)]
    pub class: Option<String>,
    /// The node; by default volumes that shared a node share one again
    #[arg(long, value_name = "NAME", value_parser = plain_name::<253>)]
    pub node: Option<String>,
    /// Only show what would be done
    #[arg(long)]
    pub dry_run: bool,
    /// How long a restore may fail to get on before the command stops waiting for it
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration)]
    pub timeout: Duration,
    /// Take the backup targets from this file, and not from the cluster
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}
