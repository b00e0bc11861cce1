//! Block devices, as sysfs describes them. Nothing here runs a program.

use std::{
    fmt,
    fs::{self, File},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use nix::libc;

use super::{
    command::Tool,
    error::{HostError, IoContext, Result},
    mount_table::Mount,
};

pub const DMSETUP: Tool = Tool { program: "dmsetup", package: "dmsetup" };
const SYSFS: &str = "/sys/block";

/// A whole device by its kernel name, such as `dm-3` or `loop0`. The kernel reuses these names,
/// so a `Device` may come to mean another device unless it is held open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device(String);

impl Device {
    /// The device that `path` names, if it is a device-mapper or loop device. No other kind can hold a volume.
    pub fn at(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let number = name.strip_prefix("dm-").or_else(|| name.strip_prefix("loop"))?;
        number.parse::<u32>().is_ok().then(|| Self(name.into()))
    }

    /// The device under a mounted filesystem, or the device whose node is bind-mounted.
    pub fn of(mount: &Mount) -> Option<Self> {
        match mount.fs_type.as_str() {
            _ if mount.is_device_node() => Self::at(&mount.root),
            // btrfs shows a made-up device number.
            "btrfs" => Self::at(&fs::canonicalize(&mount.source).ok()?),
            _ => Self::at(&fs::read_link(format!("/sys/dev/block/{}", mount.device)).ok()?),
        }
    }

    pub fn all() -> Result<Vec<Self>> {
        let entries =
            fs::read_dir(SYSFS).and_then(Iterator::collect::<std::io::Result<Vec<_>>>).doing("list block devices")?;
        Ok(entries.iter().filter_map(|entry| Self::at(&entry.path())).collect())
    }

    /// The device of an active LV. If the group has been renamed, the LV is found by its name alone, so `name` must be
    /// unique on the node.
    pub fn of_logical_volume(group: &str, name: &str) -> Result<Option<Self>> {
        Self::search(&mapped_name(group, name), |device| device.logical_volume().as_deref() == Some(name))
    }

    pub fn in_group(group: &str, name: &str) -> Result<Option<Self>> {
        let mapped = mapped_name(group, name);
        Self::search(&mapped, |device| device.mapper_name().as_ref() == Some(&mapped))
    }

    /// The device that /dev/mapper has for an LV of this name in any group. That is only a hint, which saves asking
    /// sysfs about every device.
    pub fn likely_of_logical_volume(name: &str) -> Option<Self> {
        let suffix = mapped_name("", name);
        let mut nodes = fs::read_dir("/dev/mapper").ok()?.flatten();
        Self::at_node(&nodes.find(|node| node.file_name().as_encoded_bytes().ends_with(suffix.as_bytes()))?.path())
    }

    /// The device-mapper device with this minor number.
    pub fn mapped(minor: u64) -> Self {
        Self(format!("dm-{minor}"))
    }

    /// The device of this name, if it has a node in /dev/mapper.
    pub fn published_as(name: &str) -> Option<Self> {
        Self::at_node(&Path::new("/dev/mapper").join(name))
            .filter(|device| device.mapper_name().as_deref() == Some(name))
    }

    fn at_node(node: &Path) -> Option<Self> {
        Some(Self::mapped(nix::sys::stat::minor(node.metadata().ok()?.rdev())))
    }

    /// Finds the `wanted` device. The node in /dev/mapper usually saves a scan of all devices, but is only a hint.
    fn search(mapped: &str, wanted: impl Fn(&Self) -> bool) -> Result<Option<Self>> {
        match Self::at_node(&Path::new("/dev/mapper").join(mapped)).filter(&wanted) {
            Some(device) => Ok(Some(device)),
            None => Ok(Self::all()?.into_iter().find(wanted)),
        }
    }

    /// The dm UUID, which changes when an LV is recreated under the same name.
    pub fn mapper_uuid(&self) -> Option<String> {
        self.attribute("dm/uuid")
    }

    pub fn mapper_name(&self) -> Option<String> {
        self.attribute("dm/name")
    }

    /// The LV's name, if the device is an LV itself. The dm UUID tells LVM's devices from those of other programs.
    pub fn logical_volume(&self) -> Option<String> {
        let name = logical_volume_name(&self.mapper_name()?)?;
        self.mapper_uuid()?.starts_with("LVM-").then_some(name)
    }

    /// The device beneath this one, if this is a read-only loop device over another device.
    pub fn view_of(&self) -> Option<Self> {
        let file = self.backing_file().filter(|_| self.is_read_only())?;
        if !file.parent()?.ends_with("mapper") {
            return Self::at(&file);
        }
        // Without udev, losetup opens an LV by its mapped name.
        let name = file.file_name()?.to_str();
        Self::all().ok()?.into_iter().find(|device| device.mapper_name().as_deref() == name)
    }

    pub fn backing_file(&self) -> Option<PathBuf> {
        self.attribute("loop/backing_file").map(|path| path.trim_end_matches(" (deleted)").into())
    }

    pub fn is_backing_file_deleted(&self) -> bool {
        self.is_loop() && self.attribute("loop/backing_file").is_some_and(|path| path.ends_with(" (deleted)"))
    }

    pub fn path(&self) -> PathBuf {
        Path::new("/dev").join(&self.0)
    }

    pub fn is_loop(&self) -> bool {
        self.0.starts_with("loop")
    }

    pub fn is_read_only(&self) -> bool {
        self.attribute("ro").as_deref() == Some("1")
    }

    pub fn is_suspended(&self) -> bool {
        self.attribute("dm/suspended").as_deref() == Some("1")
    }

    /// Whether this is a loop device that will vanish when its last user closes it.
    pub fn is_detaching(&self) -> bool {
        self.attribute("loop/autoclear").as_deref() == Some("1")
    }

    pub fn uses_direct_io(&self) -> bool {
        self.attribute("loop/dio").as_deref() == Some("1")
    }

    /// The device that is stacked on this one.
    pub fn holder(&self) -> Option<Self> {
        fs::read_dir(format!("{SYSFS}/{}/holders", self.0)).ok()?.flatten().find_map(|entry| Self::at(&entry.path()))
    }

    /// The device that this one is stacked on.
    pub fn beneath(&self) -> Option<Self> {
        fs::read_dir(format!("{SYSFS}/{}/slaves", self.0)).ok()?.flatten().find_map(|entry| Self::at(&entry.path()))
    }

    /// The I/O statistics, as text that changes with each I/O. `None` if the kernel has been told not to count.
    pub fn io_counters(&self) -> Option<String> {
        self.attribute("stat").filter(|_| self.attribute("queue/iostats").as_deref() == Some("1"))
    }

    /// The sectors that have been discarded since the device was set up, in bytes. `None` if nothing is counted.
    pub fn discarded(&self) -> Option<u64> {
        self.io_counters()?.split_whitespace().nth(13)?.parse::<u64>().ok()?.checked_mul(512)
    }

    /// For a thin device, the size of the chunks that a discard unmaps. `None` if its pool ignores discards, if an
    /// unmapped chunk shows an external origin, which is a second device beneath it, or if the size is no power of two:
    /// the kernel then splits a discard within a chunk, and both parts are ignored.
    pub fn thin_chunk(&self) -> Option<u64> {
        let beneath = fs::read_dir(format!("{SYSFS}/{}/slaves", self.0)).ok()?.count();
        let takes_discards = self.number("queue/discard_max_bytes").ok()? > 0;
        self.number("queue/discard_granularity")
            .ok()
            .filter(|chunk| beneath == 1 && takes_discards && chunk.is_power_of_two())
    }

    /// The sysfs directories of the whole disks at the bottom of this device.
    pub fn disks(&self) -> Vec<PathBuf> {
        let (mut disks, mut left) = (Vec::new(), vec![Path::new(SYSFS).join(&self.0)]);
        while let Some(device) = left.pop() {
            let beneath = fs::read_dir(device.join("slaves")).into_iter().flatten().flatten();
            let count = left.len();
            left.extend(beneath.filter_map(|entry| fs::canonicalize(entry.path()).ok()));
            if left.len() == count {
                disks.push(if device.join("partition").exists() { device.join("..") } else { device });
            }
        }
        disks
    }

    /// The size in bytes.
    pub fn size(&self) -> Result<u64> {
        self.number("size").map(|sectors| sectors * 512)
    }

    pub fn major_minor(&self) -> Result<String> {
        self.attribute("dev")
            .ok_or_else(|| HostError::unreadable(format!("the number of {self}"), "the device is gone"))
    }

    /// Opens the device exclusively, which fails while it is mounted.
    pub fn open_for_writing(&self) -> Result<File> {
        File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_EXCL)
            .open(self.path())
            .doing(format_args!("open {self}"))
    }

    pub fn sector_size(&self) -> Result<u64> {
        self.number("queue/logical_block_size")
    }

    /// Whether the device is mounted in any mount namespace, or otherwise open exclusively.
    pub fn is_claimed(&self) -> Result<bool> {
        match File::options().read(true).custom_flags(libc::O_EXCL).open(self.path()) {
            Err(error) if error.raw_os_error() == Some(libc::EBUSY) => Ok(true),
            opened => opened.map(|_| false).doing(format_args!("open {self}")),
        }
    }

    fn number(&self, name: &str) -> Result<u64> {
        let number = self.attribute(name).and_then(|text| text.parse().ok());
        number.ok_or_else(|| HostError::unreadable(format!("{name} of {self}"), "the device is gone"))
    }

    fn attribute(&self, name: &str) -> Option<String> {
        fs::read_to_string(format!("{SYSFS}/{}/{name}", self.0)).ok().map(|text| text.trim_end().into())
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/dev/{}", self.0)
    }
}

fn mapped_name(group: &str, name: &str) -> String {
    [group, name].map(|part| part.replace('-', "--")).join("-")
}

/// The LV's part of a mapped name; `None` for an LV's inner layers. Device-mapper joins group, volume and layer with
/// `-`, and doubles each `-` within them.
fn logical_volume_name(mapped: &str) -> Option<String> {
    match mapped.replace("--", "/").split('-').collect::<Vec<_>>()[..] {
        [_group, volume] => Some(volume.replace('/', "-")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mapped_names_give_the_volume_but_not_its_layers() {
        assert_eq!(logical_volume_name("my--vg-local1--a--b").as_deref(), Some("local1-a-b"));
        assert_eq!(logical_volume_name("vg-local1--a--b-real"), None);
        assert_eq!(logical_volume_name("cryptroot"), None);
    }
}
