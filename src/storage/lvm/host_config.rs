//! Whether the host's own LVM commands would look inside volumes. Cistern's commands never do.

use super::{executor::Lvm, filter::mappings_pattern};
use crate::{
    host::{error::HostError, loop_device::LOSETUP},
    storage::{error::Result, stack::layer::any_mapping_node},
    work::tasks::blocking,
};

const REJECTED: &str = "rejected by filter config";

/// The kinds of device that the host scans and must not, each with the setting that stops the scan.
/// `None` if the host has no LVM.
pub async fn unsafe_scans(lvm: &Lvm) -> Result<Option<Vec<(&'static str, String)>>> {
    let lvmconfig = lvm.program().args(["lvmconfig", "--typeconfig", "full", "devices/scan_lvs"]);
    let scans_lvs = match lvmconfig.query().await {
        _ if !lvm.is_hosts => return Ok(None),
        Err(HostError::MissingTool { .. }) => return Ok(None),
        setting => !setting?.contains("scan_lvs=0"),
    };
    // Filters match any of a device's names, in an order of their own, so LVM itself is asked about an unused device.
    let unused = LOSETUP.command().arg("--find").query().await?;
    let refusal = refusal_of(lvm, unused.trim()).await?;
    let mut scans = Vec::new();
    if refusal.contains("not in devices file") {
        return Ok(Some(scans));
    }
    let filter = format!(r#"global_filter = ["r|^/dev/loop|", {}]"#, mappings_pattern());
    if !refusal.contains(REJECTED) {
        scans.push(("loop devices", filter));
    } else if let Some(node) = blocking::<_, HostError>(|| Ok(any_mapping_node())).await?
        && !refusal_of(lvm, &node.to_string_lossy()).await?.contains(REJECTED)
    {
        scans.push(("the plaintext of encrypted volumes", filter));
    }
    if scans_lvs {
        scans.push(("logical volumes", "scan_lvs = 0".into()));
    }
    Ok(Some(scans))
}

/// Why the host's `pvs` shows no physical volume on `device`.
async fn refusal_of(lvm: &Lvm, device: &str) -> Result<String> {
    match lvm.program().args(["pvs", device]).query().await {
        Err(HostError::Command { output, .. }) => Ok(output),
        answer => Ok(answer.map(|_| String::new())?),
    }
}
