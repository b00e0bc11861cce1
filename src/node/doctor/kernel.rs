//! Checks the kernel's version and modules.

use std::path::Path;

use super::{
    environment::Environment,
    needs::{Needs, report_missing},
    system_file::read_or_empty,
};
use crate::{model::diagnosis::Findings, node::replicas::host::MODULES};

const OLDEST_KERNEL: (u32, u32) = (5, 10);

pub fn check_kernel(environment: Environment, needs: Needs, has_replicas: bool, findings: &mut Findings) {
    let release = read_or_empty("/proc/sys/kernel/osrelease").trim().to_owned();
    let mut numbers = release.split(['.', '-']).map(|part| part.parse().unwrap_or(0));
    if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST_KERNEL {
        findings.fault("kernel", format!("{release} is too old"), "install Linux 5.10 or later");
    } else {
        findings.ok("kernel", &release);
    }
    let root = if environment == Environment::InPod { "/proc/1/root" } else { "" };
    let lists =
        ["dep", "builtin"].map(|list| read_or_empty(format!("{root}/lib/modules/{release}/modules.{list}"))).concat();
    let (lists, filesystems) = (lists.replace('-', "_"), read_or_empty("/proc/filesystems"));
    let exists = |module: &&str| {
        lists.contains(&format!("/{module}.ko"))
            || Path::new("/sys/module").join(module).exists()
            || filesystems.split_whitespace().any(|name| name == *module)
    };
    let Needs { lvm, thin, file, raid } = needs;
    let modules = [
        ("ext4", ("ext4 volumes", true)),
        ("xfs", ("xfs volumes", false)),
        ("btrfs", ("btrfs volumes", false)),
        ("nfs", ("NFS volumes and shares", false)),
        ("loop", file),
        ("dm_mod", lvm),
        ("dm_snapshot", lvm),
        ("dm_thin_pool", thin),
        ("dm_raid", raid),
        ("dm_crypt", ("encrypted volumes", false)),
    ];
    let for_replicas = MODULES.into_iter().filter(|_| has_replicas).map(|module| (module, ("replicas", true)));
    let (found, missing): (Vec<_>, Vec<_>) =
        modules.into_iter().chain(for_replicas).partition(|(module, _)| exists(module));
    findings.ok("kernel features", found.iter().map(|(module, _)| *module).collect::<Vec<_>>().join(", "));
    for (module, need) in missing {
        let fix = format!("install your distribution's extra kernel modules, and try `modprobe {module}`");
        report_missing(findings, "kernel features", module, need, &fix);
    }
}
