//! The flags. Their doc comments are the `--help` text.

use std::path::PathBuf;

use clap::{Args, Parser};

use crate::model::node::is_plain_name;

/// A CSI driver for node-local LVM volumes and NFS.
#[derive(Parser)]
#[command(name = "cistern", version)]
pub enum Command {
    /// Serve the controller and the node in one process, without Kubernetes
    Standalone(StandaloneArgs),
    /// Serve the Controller service and run the leak guard
    Controller(ControllerArgs),
    /// Serve the Node service and look after this node's storage
    Node(NodeArgs),
    /// Print the custom resource definitions
    Crds,
    /// Hold back writes for an agent; not for use by hand
    #[command(hide = true)]
    Hold { note: PathBuf },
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
    #[arg(long, value_name = "NAME", default_value = "default", value_parser = plain_name::<63>)]
    pub installation: String,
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
    #[command(flatten)]
    pub throttle: ThrottleArgs,
}

#[derive(Args)]
pub struct ThrottleArgs {
    /// Where the host's cgroups are, for I/O limits
    #[arg(long, value_name = "DIR", default_value = "/sys/fs/cgroup")]
    pub cgroup_root: PathBuf,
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
