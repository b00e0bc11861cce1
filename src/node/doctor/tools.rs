//! Checks for the programs that Cistern runs.

use super::{
    environment::Environment,
    needs::{Needs, report_missing},
};
use crate::{
    host::{command::Tool, device::DMSETUP, freeze::FSFREEZE, loop_device::LOSETUP, luks::tool::CRYPTSETUP},
    model::diagnosis::Findings,
    storage::{
        filesystem::{MKFS_BTRFS, MKFS_EXT4, MKFS_XFS},
        lvm::thin_metadata::THIN_DELTA,
        mount::MOUNT_NFS,
    },
};

pub fn check_tools(environment: Environment, needs: Needs, findings: &mut Findings) {
    if environment == Environment::BeforeInstalling {
        return findings.ok("tools", "the image brings them; for `cistern standalone`, pass --standalone");
    }
    let Needs { lvm, thin, file, .. } = needs;
    let tools = [
        (MKFS_EXT4, ("ext4 volumes", true)),
        (MKFS_XFS, ("xfs volumes", false)),
        (MKFS_BTRFS, ("btrfs volumes", false)),
        (MOUNT_NFS, ("NFS volumes and shares", false)),
        (FSFREEZE, ("snapshots", true)),
        (LOSETUP, file),
        (Tool { program: "lvm", package: "lvm2" }, lvm),
        (DMSETUP, lvm),
        (THIN_DELTA, thin),
        (CRYPTSETUP, ("encrypted volumes", false)),
    ];
    let (found, missing): (Vec<_>, Vec<_>) = tools.into_iter().partition(|(tool, _)| tool.locate().is_ok());
    findings.ok("tools", found.iter().map(|(tool, _)| tool.program).collect::<Vec<_>>().join(", "));
    for (Tool { program, package }, need) in missing {
        report_missing(findings, "tools", program, need, &format!("install the package {package}"));
    }
}
