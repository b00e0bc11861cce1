//! Kills the processes of a pod through its cgroup, with cgroup v1 or v2.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use uuid::Uuid;

use super::error::{IoContext, Result, if_exists};

/// The deepest path to a pod's cgroup: a v1 controller, kubelet's own root, the pods' parent, a QoS class, the pod.
const MAX_POD_DEPTH: usize = 6;

/// Kills every process of a pod, and returns whether there was any. Blocks.
pub fn kill_pod(cgroup_root: &Path, pod: Uuid) -> Result<bool> {
    // The pod's cgroup under the cgroupfs driver, and under the systemd driver.
    let (plain, slice) = (format!("pod{pod}"), format!("-pod{}.slice", pod.to_string().replace('-', "_")));
    let search = || {
        let (mut unvisited, mut had_any) = (vec![(cgroup_root.to_owned(), 0)], false);
        while let Some((cgroup, depth)) = unvisited.pop() {
            let name = cgroup.file_name().unwrap_or_default().to_string_lossy();
            if name == plain || name.ends_with(&slice) {
                had_any |= kill_all(&cgroup)?;
            } else if depth < MAX_POD_DEPTH {
                unvisited.extend(children(&cgroup)?.into_iter().map(|child| (child, depth + 1)));
            }
        }
        io::Result::Ok(had_any)
    };
    search().doing(format_args!("kill the processes of pod {pod}"))
}

/// Whether kubelet's cgroups are beneath `cgroup_root`. Blocks.
pub fn has_pods(cgroup_root: &Path) -> bool {
    let below = |cgroups: &[PathBuf]| cgroups.iter().filter_map(|cgroup| children(cgroup).ok()).flatten().collect();
    std::iter::successors(Some(vec![cgroup_root.to_owned()]), |level: &Vec<PathBuf>| Some(below(level)))
        .take(MAX_POD_DEPTH - 2)
        .flatten()
        .any(|cgroup| cgroup.file_name().is_some_and(|name| name.to_string_lossy().contains("kubepods")))
}

fn kill_all(top: &Path) -> io::Result<bool> {
    let (mut unvisited, mut processes) = (vec![top.to_owned()], Vec::new());
    while let Some(cgroup) = unvisited.pop() {
        // A threaded cgroup refuses this read, but its parent lists the same processes.
        let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
        processes.extend(listed.lines().filter_map(|line| line.parse::<i32>().ok()));
        unvisited.extend(children(&cgroup)?);
    }
    // Only cgroup v2 has `cgroup.kill`, which also catches a process that forks meanwhile.
    let all_at_once = top.join("cgroup.kill");
    if all_at_once.exists() {
        if_exists(fs::write(all_at_once, "1"))?;
    } else {
        // A process of another PID namespace is listed as 0, which would name this process's own group.
        for process in processes.iter().filter(|process| **process > 1) {
            let _ = kill(Pid::from_raw(*process), Signal::SIGKILL);
        }
    }
    Ok(!processes.is_empty())
}

/// The child cgroups. Any that vanishes during the listing is skipped.
fn children(cgroup: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = if_exists(fs::read_dir(cgroup))?.into_iter().flatten().flatten();
    Ok(entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect())
}
