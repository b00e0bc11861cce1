//! Checks that the host does not act on what tenants write to their block volumes.

use super::environment::Environment;
use crate::{
    host::udev::{FILES, LASTING_DIRECTORY, Rules, Udev},
    model::diagnosis::Findings,
    storage::lvm::{executor::Lvm, host_config::unsafe_scans},
};

pub fn check_udev(environment: Environment, findings: &mut Findings) {
    let subject = "the host's udev";
    let Some(udev) = Udev::of_host(environment == Environment::InPod) else {
        return findings.ok(subject, "none is running");
    };
    // In the pod, the agent has already tried to install the rules. Elsewhere, the question is whether it could.
    let (rules, text) = match udev.rules() {
        Rules::Missing if environment != Environment::InPod => {
            (udev.installable(), "Cistern will install rules for it")
        }
        rules => (rules, "it leaves volumes alone"),
    };
    match rules {
        Rules::Lasting => findings.ok(subject, text),
        Rules::UntilReboot => findings.notice(
            subject,
            format!("{LASTING_DIRECTORY} is read-only, so LVs that are activated at boot are probed"),
            format!("add {}, which the agent puts in /run/udev/rules.d, to the host's image", FILES.join(" and ")),
        ),
        Rules::Missing => findings.fault(
            subject,
            "it lacks Cistern's rules, and so can activate a volume group or a RAID array that a tenant made",
            format!("make {LASTING_DIRECTORY} writable, and start the agent again"),
        ),
    }
}

pub async fn check_lvm(environment: Environment, findings: &mut Findings) {
    let subject = "the host's LVM";
    match unsafe_scans(&Lvm::detect(environment == Environment::InPod)).await {
        Ok(None) => findings.ok(subject, "it has none"),
        Ok(Some(scans)) if scans.is_empty() => findings.ok(subject, "it leaves volumes alone"),
        Ok(Some(scans)) => {
            for (devices, line) in scans {
                findings.fault(
                    subject,
                    format!("it scans {devices}, and so can activate a volume group that a tenant made"),
                    format!("put {line} in the devices section of /etc/lvm/lvm.conf, or use LVM's devices file"),
                );
            }
        }
        Err(error) => {
            findings.error(subject, &error.to_string(), "see that `pvs` and `losetup --find` work on the host");
        }
    }
}
