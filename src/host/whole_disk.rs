//! The machine's whole disks, as sysfs and /dev describe them. Nothing here opens one. Blocks.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{
    error::{IoContext, Result},
    mount_table::MountTable,
};
use crate::work::clock;

#[derive(Clone, Default)]
pub struct WholeDisk {
    /// The kernel's name, such as `sda`.
    pub name: String,
    /// The links in /dev/disk that lead to it.
    pub links: Vec<PathBuf>,
    pub size: u64,
    pub sector_size: u64,
    pub is_rotational: bool,
    pub vendor: String,
    pub model: String,
    /// Empty if the disk has none.
    pub wwid: String,
    /// Its place in /sys/devices, which names the buses that lead to it.
    pub bus_path: String,
    /// For SCSI, the driver of its host adapter.
    pub adapter: String,
    /// For NVMe, how each of its controllers is reached: `pcie`, `tcp` and so on.
    pub transports: Vec<String>,
    /// Why it cannot be written like a fixed disk.
    pub oddity: Option<&'static str>,
    /// What the kernel has on top of it, such as `partition sda1`.
    pub user: Option<String>,
    /// How long its node in /dev has been as it is.
    pub age: Duration,
}

impl WholeDisk {
    /// Lists the devices that have a driver of their own, by name. That leaves out loop, mapped and RAID devices.
    pub fn all() -> Result<Vec<Self>> {
        let (mounts, devices) = (MountTable::read()?, entries(Path::new("/sys/block")));
        let links: Vec<PathBuf> = entries(Path::new("/dev/disk")).iter().flat_map(|kind| entries(kind)).collect();
        let links: Vec<_> = links.into_iter().filter_map(|link| Some((link.canonicalize().ok()?, link))).collect();
        let looped: Vec<String> = devices.iter().map(|device| attribute(device, "loop/backing_file")).collect();
        let mut disks = Vec::new();
        for sysfs in devices.iter().filter(|sysfs| sysfs.join("device").exists() && attribute(sysfs, "hidden") != "1") {
            let mut disk = Self::read(sysfs)?;
            disk.links = links.iter().filter(|(to, _)| *to == disk.path()).map(|(_, link)| link.clone()).collect();
            disk.user = user_of(sysfs, &mounts, &looped);
            disks.push(disk);
        }
        Ok(disks)
    }

    pub fn path(&self) -> PathBuf {
        Path::new("/dev").join(&self.name)
    }

    fn read(sysfs: &Path) -> Result<Self> {
        let (name, get) = (name_of(sysfs), |name: &str| attribute(sysfs, name));
        let controllers = entries(&sysfs.join("device")).into_iter().filter(|entry| name_of(entry).starts_with("nvme"));
        let transports =
            controllers.chain([sysfs.join("device")]).map(|controller| attribute(&controller, "transport"));
        let oddities = [
            (get("ro") == "1", "it is read-only"),
            (get("removable") == "1", "it is removable"),
            (get("queue/zoned") == "host-managed", "it is zoned, and takes no random writes"),
        ];
        let place = sysfs.canonicalize().doing(format_args!("look at {name}"))?;
        let host = place.iter().rfind(|part| part.as_encoded_bytes().starts_with(b"host"));
        let changed_at = Path::new("/dev").join(&name).metadata().map_or(i64::MAX, |node| node.ctime());
        Ok(Self {
            size: get("size").parse::<u64>().unwrap_or_default().saturating_mul(512),
            sector_size: get("queue/logical_block_size").parse().unwrap_or_default(),
            is_rotational: get("queue/rotational") == "1",
            vendor: get("device/vendor"),
            model: get("device/model"),
            wwid: get("wwid") + &get("device/wwid"),
            bus_path: place.to_string_lossy().into(),
            adapter: host
                .map(|host| attribute(&Path::new("/sys/class/scsi_host").join(host), "proc_name"))
                .unwrap_or_default(),
            transports: transports.filter(|transport| !transport.is_empty()).collect(),
            oddity: oddities.into_iter().find_map(|(holds, oddity)| holds.then_some(oddity)),
            age: Duration::from_secs(clock::now().saturating_sub(changed_at).try_into().unwrap_or_default()),
            name,
            ..Self::default()
        })
    }
}

/// `looped` has the files behind the loop devices. kubelet keeps one on each block volume that a pod has.
fn user_of(sysfs: &Path, mounts: &MountTable, looped: &[String]) -> Option<String> {
    let (name, number) = (name_of(sysfs), attribute(sysfs, "dev"));
    let is_this = |file: &String| {
        let found = Path::new(file).metadata().ok().filter(|found| found.rdev() != 0);
        found.is_some_and(|node| {
            format!("{}:{}", rustix::fs::major(node.rdev()), rustix::fs::minor(node.rdev())) == number
        })
    };
    let partition = entries(sysfs).into_iter().find(|entry| entry.join("partition").exists());
    let is_bound = |root: &Path| root.file_name().is_some_and(|node| *node == *name);
    let mount = mounts.iter().find(|mount| mount.device == number || mount.is_device_node() && is_bound(&mount.root));
    (partition.map(|partition| format!("it has the partition {}", name_of(&partition))))
        .or_else(|| entries(&sysfs.join("holders")).first().map(|holder| format!("it is held by {}", name_of(holder))))
        .or_else(|| mount.map(|mount| format!("it is mounted at {}", mount.point.display())))
        .or_else(|| {
            looped.iter().filter(|file| file.starts_with("/dev/")).any(is_this).then(|| "a loop device is on it".into())
        })
}

/// In order of name. A directory that is absent has none.
fn entries(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> =
        fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Empty if the driver has no such attribute.
fn attribute(sysfs: &Path, name: &str) -> String {
    fs::read_to_string(sysfs.join(name)).unwrap_or_default().trim().into()
}
