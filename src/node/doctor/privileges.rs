//! Checks that the process may manage devices and mounts.

use super::system_file::read_or_empty;
use crate::model::diagnosis::Findings;

const CAP_SYS_ADMIN: u32 = 21;

/// Returns whether the process is root with CAP_SYS_ADMIN.
pub fn check_privileges(findings: &mut Findings) -> bool {
    let status = read_or_empty("/proc/self/status");
    let effective = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapEff:")?.trim(), 16).ok());
    let is_privileged =
        nix::unistd::geteuid().is_root() && effective.is_some_and(|mask| mask >> CAP_SYS_ADMIN & 1 == 1);
    if is_privileged {
        findings.ok("privileges", "root, with CAP_SYS_ADMIN");
    } else {
        findings.fault(
            "privileges",
            "it is not root with CAP_SYS_ADMIN, so no pool was checked",
            "use sudo, or a privileged pod",
        );
    }
    is_privileged
}
