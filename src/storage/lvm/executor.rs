//! Which `lvm` Cistern runs, and with which settings.

use std::{
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use super::filter::{Filter, tenants_physical_volumes};
use crate::{
    host::{
        command::{Command, Tool},
        error::HostError,
    },
    storage::{error::Result, stack::layer::any_mapping_node},
    work::tasks::{blocking, locked},
};

const LVM: Tool = Tool { program: "lvm", package: "lvm2" };
const NSENTER: Tool = Tool { program: "nsenter", package: "util-linux" };
const HOST_PATHS: [&str; 3] = ["/usr/sbin/lvm", "/sbin/lvm", "/usr/bin/lvm"];

/// Killing LVM can leave a device suspended, so the deadline is long enough that the command is surely stuck.
pub(super) const DEADLINE: Duration = Duration::from_mins(5);

/// Settings that a host's lvm.conf must not change, because they shape the output or limit what tenants' data can do.
const PINNED_CONFIG: &str =
    "devices/scan_lvs=0 log/silent=0 report/compact_output=0 report/list_item_separator=\",\" global/test=0";
/// LVM would keep a copy of the group's whole metadata from before each command, for 30 days. Its backup of the present
/// state is still written.
const NO_ARCHIVE: &str = "backup/archive=0";
/// Not part of `PINNED_CONFIG`, because LVM's shell refuses this setting.
const NO_LOG_REPORT: &str = "log/report_command_log=0";

#[derive(Clone)]
pub struct Lvm {
    command: Command,
    /// Whether this is the host's own `lvm`, rather than the image's.
    pub(super) is_hosts: bool,
    filter: Arc<Mutex<Filter>>,
}

impl Lvm {
    /// Chooses the `lvm` to run. From a pod, prefers the host's own, in the host's namespaces, so that locks, udev and
    /// the devices file are the host's. Blocks.
    pub fn detect(in_pod: bool) -> Self {
        let on_host = |path: &&str| Path::new(&format!("/proc/1/root{path}")).symlink_metadata().is_ok();
        let has_udev = !in_pod && Path::new("/run/udev/control").exists();
        let (command, udev) = match HOST_PATHS.into_iter().find(on_host).filter(|_| in_pod) {
            Some(lvm) => {
                let command = LVM.command().through(NSENTER).args(["--target", "1", "--mount", "--ipc", "--", lvm]);
                (command, on_host(&"/run/udev/control"))
            }
            // udev answers through a semaphore, so waiting for it in another IPC namespace would never end.
            None if has_udev && !has_hosts_ipc("self") && has_hosts_ipc("1") => {
                (LVM.command().through(NSENTER).args(["--target", "1", "--ipc", "--", "lvm"]), true)
            }
            None => (LVM.command(), has_udev && has_hosts_ipc("self")),
        };
        if in_pod {
            tracing::info!(on_host = HOST_PATHS.iter().any(on_host), udev, "chose which lvm to run");
        }
        let command = command.env("LVM_SUPPRESS_FD_WARNINGS", "1").deadline(DEADLINE);
        let command = if udev { command } else { command.env("DM_DISABLE_UDEV", "1") };
        Self { command, is_hosts: !in_pod || HOST_PATHS.iter().any(on_host), filter: Arc::default() }
    }

    pub(super) fn program(&self) -> Command {
        self.command.clone()
    }

    pub(super) fn command(&self, name: &str) -> Command {
        self.program().args([name, "--config", &format!("{NO_LOG_REPORT} {}", self.settings())])
    }

    pub(super) fn settings(&self) -> String {
        let filter = locked(&self.filter).setting().map(|filter| format!(" {filter}")).unwrap_or_default();
        format!("{PINNED_CONFIG} {NO_ARCHIVE}{filter}")
    }

    /// Brings the filter up to date with the node's devices.
    pub(super) async fn hide_tenants_disks(&self) -> Result<()> {
        let (loops, has_mapping) =
            blocking(|| tenants_physical_volumes().map(|loops| (loops, any_mapping_node().is_some()))).await?;
        self.change_filter(|filter| (filter.loops, filter.mappings) = (loops, filter.mappings || has_mapping)).await
    }

    /// Call before a dm-crypt mapping is opened.
    pub async fn hide_mappings(&self) -> Result<()> {
        self.change_filter(|filter| filter.mappings = true).await
    }

    async fn change_filter(&self, change: impl FnOnce(&mut Filter)) -> Result<()> {
        let lacks_hosts = {
            let mut filter = locked(&self.filter);
            change(&mut filter);
            filter.hides_anything() && filter.hosts.is_none()
        };
        if lacks_hosts {
            let hosts = match self.program().args(["lvmconfig", "--typeconfig", "full", "devices/filter"]).query().await
            {
                Err(HostError::MissingTool { .. }) => String::new(),
                answer => answer?,
            };
            locked(&self.filter).hosts = Some(hosts);
        }
        Ok(())
    }
}

/// Whether `process` is in the host's IPC namespace, to which the kernel gives a fixed number.
fn has_hosts_ipc(process: &str) -> bool {
    std::fs::read_link(format!("/proc/{process}/ns/ipc")).is_ok_and(|name| name == Path::new("ipc:[4026531839]"))
}
