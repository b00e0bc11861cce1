//! The pods' cgroups. A device's I/O is limited for all pods together, through `io.max` in their parent.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use uuid::Uuid;

use super::device::Device;
use crate::model::{
    error::{Error, IoContext, Result, if_exists},
    limits::IoLimits,
};

/// Where kubelet puts pods, with each cgroup driver, and with and without a cgroup root of its own.
const POD_PARENTS: [&str; 4] =
    ["kubepods.slice", "kubepods", "kubelet.slice/kubelet-kubepods.slice", "kubelet/kubepods"];
/// Below the root: a controller of cgroup v1, kubelet's own root, the pods' parent, a QoS class and the pod.
const MAX_POD_DEPTH: usize = 6;

#[derive(Clone)]
pub struct Throttle {
    pub cgroup_root: PathBuf,
}

impl Throttle {
    pub fn check(&self, limits: &IoLimits) -> Result<()> {
        if limits.is_empty() { Ok(()) } else { self.file().map(drop) }
    }

    /// Empty limits lift any that the device has, and need no cgroup.
    pub fn set(&self, device: &Device, limits: &IoLimits) -> Result<()> {
        let file = match self.file() {
            Err(_) if limits.is_empty() => return Ok(()),
            file => file?,
        };
        let (number, action) = (device.major_minor()?, format!("set the I/O limits of {device}"));
        let is_listed = |all: String| all.lines().any(|line| line.split(' ').next() == Some(&number));
        if limits.is_empty() && !is_listed(fs::read_to_string(&file).doing(&action)?) {
            return Ok(());
        }
        let [riops, wiops, rbps, wbps] =
            [limits.read_iops, limits.write_iops, limits.read_bandwidth, limits.write_bandwidth]
                .map(|limit| limit.map_or_else(|| "max".into(), |limit| limit.to_string()));
        fs::write(file, format!("{number} riops={riops} wiops={wiops} rbps={rbps} wbps={wbps}\n")).doing(action)
    }

    fn file(&self) -> Result<PathBuf> {
        let mut files = POD_PARENTS.iter().map(|parent| self.cgroup_root.join(parent).join("io.max"));
        files.find(|file| file.exists()).ok_or_else(|| {
            let root = self.cgroup_root.display();
            Error::invalid(
                "I/O limits",
                format!("the node has no pods' cgroup with io.max under {root}; they need cgroup v2"),
            )
        })
    }
}

/// Kills every process of a pod, and says whether it had any. It blocks.
pub fn kill_pod(cgroup_root: &Path, pod: Uuid) -> Result<bool> {
    // As the cgroupfs driver and the systemd driver name it.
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

fn kill_all(top: &Path) -> io::Result<bool> {
    let (mut unvisited, mut processes) = (vec![top.to_owned()], Vec::new());
    while let Some(cgroup) = unvisited.pop() {
        // A threaded cgroup refuses this read, and its parent lists its processes.
        let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
        processes.extend(listed.lines().filter_map(|line| line.parse::<i32>().ok()));
        unvisited.extend(children(&cgroup)?);
    }
    // Only cgroup v2 has this file, which also catches a process that forks meanwhile.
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

/// Cgroups come and go meanwhile.
fn children(cgroup: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = if_exists(fs::read_dir(cgroup))?.into_iter().flatten().flatten();
    Ok(entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()).collect())
}
