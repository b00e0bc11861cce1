//! Whether the host's own LVM commands would look inside volumes. Cistern's commands never do.

use super::executor::Lvm;
use crate::{
    host::{error::HostError, loop_device::LOSETUP},
    storage::error::Result,
};

/// The kinds of device that the host scans and must not, each with the setting that stops the scan.
/// `None` if the host has no LVM.
pub async fn unsafe_scans(lvm: &Lvm) -> Result<Option<Vec<(&'static str, &'static str)>>> {
    let lvmconfig = lvm.program().args(["lvmconfig", "--typeconfig", "full", "devices/scan_lvs"]);
    let scans_lvs = match lvmconfig.query().await {
        _ if !lvm.is_hosts => return Ok(None),
        Err(HostError::MissingTool { .. }) => return Ok(None),
        setting => !setting?.contains("scan_lvs=0"),
    };
    // Filters match any of a device's names, in an order of their own, so LVM itself is asked about an unused device.
    let unused = LOSETUP.command().arg("--find").query().await?;
    let refusal = match lvm.program().args(["pvs", unused.trim()]).query().await {
        Err(HostError::Command { output, .. }) => output,
        answer => answer.map(|_| String::new())?,
    };
    let mut scans = Vec::new();
    if refusal.contains("not in devices file") {
        return Ok(Some(scans));
    }
    if !refusal.contains("rejected by filter config") {
        scans.push(("loop devices", r#"global_filter = ["r|^/dev/loop|"]"#));
    }
    if scans_lvs {
        scans.push(("logical volumes", "scan_lvs = 0"));
    }
    Ok(Some(scans))
}
