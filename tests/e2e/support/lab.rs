//! The lab's guests and settings. `tests/lab/ctl` does the work.

use std::process::Command;

use super::{
    api::{self, NODE},
    command::{self, Outcome},
    sorted,
};

/// Has lvm and udev, and runs the NFS server and the controller.
pub const NODE_1: Node = Node(1);
/// Has neither lvm nor udev, and exists only after `add_second_node`.
pub const NODE_2: Node = Node(2);

/// One of the variables that `tests/e2e/run` passes on from the lab.
#[track_caller]
pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; start the scenarios with tests/e2e/run"))
}

pub fn repo_path(path: &str) -> String {
    format!("{}/{path}", setting("REPO"))
}

/// An address as it is written before a port or a path.
pub fn as_host(address: &str) -> String {
    if address.contains(':') { format!("[{address}]") } else { address.into() }
}

fn ctl(args: &[&str]) -> Command {
    let mut command = Command::new(repo_path("tests/lab/ctl"));
    command.args(args);
    command
}

/// Runs a slow action of `ctl`, whose progress goes to the terminal.
#[track_caller]
fn control(args: &[&str]) {
    assert!(ctl(args).status().unwrap().success(), "ctl {args:?} failed");
}

/// Starts kube-proxy on the first node, unless it runs. Shares need Services.
pub fn start_kube_proxy() {
    control(&["start-kube-proxy"]);
}

/// Does nothing if the cluster has the node already.
pub fn add_second_node() {
    control(&["add-second-node"]);
}

/// Installs or upgrades this checkout's chart, and waits for its pods.
pub fn install_chart(helm_options: &[&str]) {
    control(&[&["install-chart"], helm_options].concat());
}

/// Destroys the cluster with its disks and etcd, and starts an empty one.
pub fn replace_cluster() {
    control(&["destroy-cluster"]);
    api::disconnect();
    control(&["start-cluster-for-backups"]);
}

pub fn nodes() -> Vec<Node> {
    api::all(NODE).names().iter().map(|name| Node::named(name)).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Node(u8);

impl Node {
    pub fn named(name: &str) -> Self {
        Self(name.strip_prefix("node-").unwrap().parse().unwrap())
    }

    pub fn name(self) -> String {
        format!("node-{}", self.0)
    }

    pub fn ip(self) -> String {
        format!("{}{}", setting("LAB_PREFIX"), self.0 + 1)
    }

    /// Runs a bash script as root. The output includes standard error.
    pub fn try_run(self, script: &str) -> Outcome {
        command::try_run(&ctl(&["run", &self.0.to_string(), script]))
    }

    #[track_caller]
    pub fn run(self, script: &str) -> String {
        command::expect_success(self.try_run(script))
    }

    /// The guest loses everything that it has not written to its disks.
    pub fn power_off(self) {
        control(&["power-off", &self.0.to_string()]);
    }

    /// Boots the guest and starts kubelet, unless the guest is running.
    pub fn power_on(self) {
        control(&["power-on", &self.0.to_string()]);
    }

    /// The node's storage, seen without Cistern: `thick`, `thin`, `file` or `nfs` for each LV, image or directory.
    /// Deleted volumes get two minutes to be wiped.
    pub fn storage(self) -> Vec<String> {
        let listing = self.run(
            r"set -e
            while [[ $(lvs --noheadings -o lv_tags) == *wipe=true* ]] && ((SECONDS < 120)); do sleep 1; done
            lvs --noheadings -o vg_name -S 'lv_name!=pool'
            find /var/lib/cistern/files -name '*.img' -printf 'file\n'
            find /srv/nfs -mindepth 1 -maxdepth 1 ! -name .cistern -printf 'nfs\n'",
        );
        sorted(listing.split_whitespace())
    }
}
