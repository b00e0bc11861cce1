//! The one way in which Cistern runs LVM.

use std::{path::Path, time::Duration};

use crate::host::command::{Command, Tool};

const LVM: Tool = Tool { program: "lvm", package: "lvm2" };
const NSENTER: Tool = Tool { program: "nsenter", package: "util-linux" };
const HOST_PATHS: [&str; 3] = ["/usr/sbin/lvm", "/sbin/lvm", "/usr/bin/lvm"];

/// Killing LVM can leave a device suspended, so only one that is surely stuck is killed.
const DEADLINE: Duration = Duration::from_mins(5);

/// Settings that a host's lvm.conf must not change: they shape the output, or what tenants' data can do.
const PINNED_CONFIG: &str = "devices/scan_lvs=0 log/report_command_log=0 report/compact_output=0 \
                             report/list_item_separator=\",\" global/test=0";

#[derive(Clone)]
pub struct Lvm(Command);

impl Lvm {
    /// From a pod, prefers the host's own `lvm` in the host's namespaces, so that locks, udev and the devices file
    /// are the host's. It blocks.
    pub fn detect(in_pod: bool) -> Self {
        let on_host = |path: &&str| Path::new(&format!("/proc/1/root{path}")).symlink_metadata().is_ok();
        let (command, udev) = match HOST_PATHS.into_iter().find(on_host).filter(|_| in_pod) {
            Some(lvm) => {
                let command = LVM.command().through(NSENTER).args(["--target", "1", "--mount", "--ipc", "--", lvm]);
                (command, on_host(&"/run/udev/control"))
            }
            // Waiting for udev from a pod's own IPC namespace would never end.
            None => (LVM.command(), !in_pod && Path::new("/run/udev/control").exists()),
        };
        if in_pod {
            tracing::info!(on_host = HOST_PATHS.iter().any(on_host), udev, "chose which lvm to run");
        }
        let command = command.env("LVM_SUPPRESS_FD_WARNINGS", "1").deadline(DEADLINE);
        Self(if udev { command } else { command.env("DM_DISABLE_UDEV", "1") })
    }

    pub(super) fn command(&self, name: &str) -> Command {
        self.0.clone().args([name, "--config", PINNED_CONFIG])
    }
}
