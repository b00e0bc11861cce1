//! The commands and their flags, for every process. The doc comments in this folder are the `--help` text. Each value
//! is checked as it is parsed, before any command starts.

pub mod backups;
pub mod commands;
pub mod roles;
pub mod values;

use std::{path::PathBuf, time::Duration};

use clap::{Parser, Subcommand};

use self::{
    backups::{BackupsArgs, RestoreArgs},
    commands::{
        AdoptArgs, DisksArgs, DoctorArgs, DrainArgs, FailoverArgs, ImportArgs, ListArgs, MoveArgs, OrphansArgs,
        PassphrasesArgs, RecoverArgs, RetireArgs, RevertArgs, SyncArgs, TopArgs,
    },
    roles::{ControllerArgs, NodeArgs, ServeShareArgs, StandaloneArgs, WebhookArgs},
    values::duration,
};
use super::cluster::ClusterArgs;

/// A CSI driver for node-local LVM volumes and NFS.
#[derive(Parser)]
#[command(name = "cistern", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub cluster: ClusterArgs,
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
    /// Show each mounted local volume's IOPS, throughput, latency and fill, live
    Top(TopArgs),
    /// List the backups in the backup targets, and forget or prune them on request
    Backups(BackupsArgs),
    /// Bring back a claim, or all claims of a namespace, from their backups
    Restore(RestoreArgs),
    /// Show which passphrase each encrypted volume and snapshot needs: the current one, or an old one
    Passphrases(PassphrasesArgs),
    /// Say what is wrong with a claim, a VolumeSnapshot or a shared volume, and what to do about it
    Explain {
        #[arg(value_name = "[NAMESPACE/]NAME")]
        name: String,
    },
    /// Show which of this node's disks a deviceSelector would take, and why not the others; it changes nothing
    Disks(DisksArgs),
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
    /// Roll a claim's volume back to a snapshot, or several to a group snapshot, in place
    Revert(RevertArgs),
    /// Let the claims of a lost node go on from their mirrors, or from stale legs
    Failover(FailoverArgs),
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
    /// Flush an NFS mount for an agent; not for use by hand
    #[command(hide = true)]
    Flush,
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
