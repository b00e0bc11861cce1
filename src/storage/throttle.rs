//! I/O limits. A device is limited for all pods together, through `io.max` in the pods' parent cgroup.

use std::{fs, path::PathBuf};

use super::error::Result;
use crate::{
    host::{device::Device, error::IoContext},
    model::{error::ModelError, limits::IoLimits},
};

/// Where kubelet puts pods, with each cgroup driver, and with and without a cgroup root of its own.
const POD_PARENTS: [&str; 4] =
    ["kubepods.slice", "kubepods", "kubelet.slice/kubelet-kubepods.slice", "kubelet/kubepods"];

#[derive(Clone)]
pub struct Throttle {
    pub cgroup_root: PathBuf,
}

impl Throttle {
    pub fn check(&self, limits: &IoLimits) -> Result<()> {
        if limits.is_empty() { Ok(()) } else { self.file().map(drop) }
    }

    /// Sets the device's limits. Empty limits lift any that it has, and need no cgroup.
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
        Ok(fs::write(file, format!("{number} riops={riops} wiops={wiops} rbps={rbps} wbps={wbps}\n")).doing(action)?)
    }

    fn file(&self) -> Result<PathBuf> {
        let mut files = POD_PARENTS.iter().map(|parent| self.cgroup_root.join(parent).join("io.max"));
        files.find(|file| file.exists()).ok_or_else(|| {
            let root = self.cgroup_root.display();
            let problem = format!("the node has no pods' cgroup with io.max under {root}; they need cgroup v2");
            ModelError::invalid("I/O limits", problem).into()
        })
    }
}
