//! Checks where kubelet's directory is, and that mounts in it reach the pods.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{environment::Environment, system_file::read_or_empty};
use crate::{host::mount_table::MountTable, model::diagnosis::Findings};

/// Kubernetes' default directory, and those of MicroK8s, k0s and older k3s.
const KUBELET_DIRS: [&str; 4] = [
    "/var/lib/kubelet",
    "/var/snap/microk8s/common/var/lib/kubelet",
    "/var/lib/k0s/kubelet",
    "/var/lib/rancher/k3s/agent/kubelet",
];

pub fn check_kubelet(environment: Environment, given: &Path, findings: &mut Findings) {
    let subject = "kubelet's directory";
    let root = Path::new(if environment == Environment::InPod { "/proc/1/root" } else { "/" });
    let is_kubelets = |dir: &Path| root.join(dir.strip_prefix("/").unwrap_or(dir)).join("plugins_registry").is_dir();
    // MicroK8s links the usual path to its own, and kubelet names mount points by its own.
    let real = fs::canonicalize(given).unwrap_or_else(|_| given.to_owned());
    let mut candidates =
        root_dir_of_kubelet().into_iter().chain([given.to_owned()]).chain(KUBELET_DIRS.map(PathBuf::from));
    match candidates.find(|dir| is_kubelets(dir)) {
        None => {
            let text = format!("{} has no plugins_registry", given.display());
            return findings.fault(
                subject,
                text,
                "run this on a node whose kubelet has started, or pass its --root-dir as --kubelet-dir",
            );
        }
        Some(found) if found != given => {
            let text = format!("it is {}, and not {}", found.display(), given.display());
            return findings.fault(subject, text, format!("set the chart's node.kubeletDir to {}", found.display()));
        }
        Some(_) => findings.ok(subject, given.display().to_string()),
    }
    check_propagation(&real, findings);
}

fn check_propagation(directory: &Path, findings: &mut Findings) {
    let table = MountTable::read().ok();
    match table.as_ref().and_then(|table| table.above(directory)) {
        Some(mount) if mount.is_shared() => {
            findings.ok("mount propagation", format!("{} is shared", mount.point.display()));
        }
        other => {
            let point = other.map_or(Path::new("/"), |mount| mount.point.as_path()).display();
            let fix = format!("run `mount --make-rshared {point}` on the host, now and at boot");
            findings.fault(
                "mount propagation",
                format!("{point} is not shared, so pods would not see their volumes"),
                fix,
            );
        }
    }
}

/// Reads `--root-dir` from the command line of a running kubelet.
fn root_dir_of_kubelet() -> Option<PathBuf> {
    fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let line = read_or_empty(process.path().join("cmdline"));
        let mut words = line.split(['\0', '=']);
        words.next().filter(|program| Path::new(program).ends_with("kubelet"))?;
        words.skip_while(|word| *word != "--root-dir").nth(1).map(PathBuf::from)
    })
}
