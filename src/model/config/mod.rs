//! The config of one pool: its types, their fields, and the checks of each. Read by the node agent and by
//! `cistern doctor`.

pub mod backup_target;
pub mod devices;
pub mod parse;

use std::{
    path::{Component, Path, PathBuf},
    time::Duration,
};

use serde::Deserialize;

use self::devices::{Conditions, DeviceSelector, Devices};
use super::{aliases::pool_alias, error::Result, names::is_plain_name, size::Bytes};

pub const MAX_CONFIG_BYTES: u64 = 1 << 20;
const MAX_STRIPES: u8 = 64;
const DEFAULT_TRIM_INTERVAL: Duration = Duration::from_hours(24);

#[derive(Clone, Debug, PartialEq)]
pub struct PoolConfig {
    pub name: String,
    pub default: bool,
    pub backing: Backing,
    /// Space that is never given to volumes.
    pub spare: Bytes,
    pub overprovision_ratio: f64,
    /// The disks to create the volume group from, or to add to it.
    pub devices: Devices,
    pub trim_interval: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    Thick { volume_group: String, layout: Layout },
    Thin { volume_group: String, thin_pool: String },
    File { path: PathBuf, capacity: Option<Bytes> },
}

/// Where a pool gets its free space.
pub enum DrawsOn<'a> {
    VolumeGroup(&'a str),
    /// The filesystem that this directory is on.
    Filesystem(&'a Path),
}

impl Backing {
    pub fn draws_on(&self) -> DrawsOn<'_> {
        match self {
            Self::Thick { volume_group, .. } | Self::Thin { volume_group, .. } => DrawsOn::VolumeGroup(volume_group),
            Self::File { path, .. } => DrawsOn::Filesystem(path),
        }
    }
}

/// How a thick volume is striped and mirrored across disks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub stripes: u8,
    pub raid: Option<Raid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Raid {
    One,
    Ten,
}

impl Layout {
    /// How many disks each volume needs.
    pub fn disks(self) -> usize {
        usize::from(self.stripes) * if self.raid.is_some() { 2 } else { 1 }
    }
}

impl PoolConfig {
    /// The pool that `standalone` has without a config file.
    pub fn embedded(path: PathBuf) -> Self {
        let backing = Backing::File { path, capacity: None };
        Self {
            name: "default".into(),
            default: true,
            backing,
            spare: Bytes(0),
            overprovision_ratio: 1.0,
            devices: Devices::Listed(Vec::new()),
            trim_interval: Some(DEFAULT_TRIM_INTERVAL),
        }
    }

    pub fn alias(&self) -> Option<String> {
        match &self.backing {
            Backing::Thick { volume_group, .. } => Some(pool_alias(volume_group, false)),
            Backing::Thin { volume_group, .. } => Some(pool_alias(volume_group, true)),
            Backing::File { .. } => None,
        }
    }

    /// Whether the two describe the same storage, whatever their other settings.
    pub fn has_storage_of(&self, other: &Self) -> bool {
        match (&self.backing, &other.backing) {
            (Backing::File { path, .. }, Backing::File { path: other, .. }) => path == other,
            (Backing::Thick { volume_group, .. }, Backing::Thick { volume_group: other, .. }) => volume_group == other,
            (backing, other) => backing == other,
        }
    }
}

/// Parses a duration above zero, such as `90s`, `30m` or `24h`.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let seconds = [("s", 1), ("m", 60), ("h", 3600)]
        .into_iter()
        .find_map(|(unit, seconds)| Some(u64::from(text.strip_suffix(unit)?.parse::<u32>().ok()?) * seconds));
    seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs)
}

/// One pool as the file spells it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Entry {
    name: String,
    #[serde(rename = "type")]
    kind: PoolType,
    #[serde(default)]
    default: bool,
    volume_group: Option<String>,
    thin_pool: Option<String>,
    path: Option<PathBuf>,
    #[serde(default, deserialize_with = "Bytes::optional_quantity")]
    capacity: Option<Bytes>,
    #[serde(default, deserialize_with = "Bytes::optional_quantity")]
    spare: Option<Bytes>,
    overprovision_ratio: Option<f64>,
    #[serde(default)]
    devices: Vec<PathBuf>,
    device_selector: Option<Conditions>,
    stripes: Option<u8>,
    raid: Option<u8>,
    trim_interval: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum PoolType {
    Lvm,
    LvmThin,
    File,
}

impl Entry {
    fn check(self) -> Result<PoolConfig, String> {
        if !is_plain_name(&self.name, 63) {
            return Err("a name is up to 63 letters, digits, '.', '_' or '-'".into());
        }
        for (key, given, applies) in [
            ("volumeGroup", self.volume_group.is_some(), self.kind != PoolType::File),
            ("thinPool", self.thin_pool.is_some(), self.kind == PoolType::LvmThin),
            ("devices", !self.devices.is_empty(), self.kind != PoolType::File),
            ("deviceSelector", self.device_selector.is_some(), self.kind != PoolType::File),
            ("stripes", self.stripes.is_some(), self.kind == PoolType::Lvm),
            ("raid", self.raid.is_some(), self.kind == PoolType::Lvm),
            ("trimInterval", self.trim_interval.is_some(), self.kind != PoolType::Lvm),
            ("path", self.path.is_some(), self.kind == PoolType::File),
            ("capacity", self.capacity.is_some(), self.kind == PoolType::File),
            (
                "overprovisionRatio",
                self.overprovision_ratio.is_some_and(|ratio| ratio > 1.0),
                self.kind != PoolType::Lvm,
            ),
        ] {
            if given && !applies {
                return Err(format!("{key} does not apply to a pool of this type; remove it or change the type"));
            }
        }
        let overprovision_ratio = self.overprovision_ratio.unwrap_or(1.0);
        if !(1.0..=1000.0).contains(&overprovision_ratio) {
            return Err("overprovisionRatio must be between 1 and 1000".into());
        }
        let trim_interval = match &self.trim_interval {
            Some(text) => interval(text)?,
            None => (self.kind != PoolType::Lvm).then_some(DEFAULT_TRIM_INTERVAL),
        };
        let backing = match self.kind {
            PoolType::Lvm => Backing::Thick {
                volume_group: lvm_name("volumeGroup", self.volume_group)?,
                layout: layout(self.stripes, self.raid)?,
            },
            PoolType::LvmThin => Backing::Thin {
                volume_group: lvm_name("volumeGroup", self.volume_group)?,
                thin_pool: lvm_name("thinPool", self.thin_pool)?,
            },
            PoolType::File => {
                let path = self.path.ok_or("path is required")?;
                if !is_absolute(&path) {
                    return Err("path must be absolute, without '..'".into());
                }
                Backing::File { path, capacity: self.capacity }
            }
        };
        Ok(PoolConfig {
            name: self.name,
            default: self.default,
            backing,
            spare: self.spare.unwrap_or_default(),
            overprovision_ratio,
            devices: devices(self.devices, self.device_selector)?,
            trim_interval,
        })
    }
}

fn devices(listed: Vec<PathBuf>, selector: Option<Conditions>) -> Result<Devices, String> {
    if let Some(device) = listed.iter().find(|device| !is_absolute(device) || !device.starts_with("/dev")) {
        return Err(format!("device {} is not a path under /dev", device.display()));
    }
    match selector {
        None => Ok(Devices::Listed(listed)),
        Some(_) if !listed.is_empty() => Err("give only one of devices and deviceSelector".into()),
        Some(conditions) => {
            conditions.check().map(|()| Devices::Selected(DeviceSelector { conditions, ..DeviceSelector::default() }))
        }
    }
}

fn layout(stripes: Option<u8>, raid: Option<u8>) -> Result<Layout, String> {
    let (stripes, raid) = match (stripes, raid) {
        (Some(count), _) if !(1..=MAX_STRIPES).contains(&count) => {
            return Err(format!("stripes must be 1 to {MAX_STRIPES}"));
        }
        (stripes, None) => (stripes.unwrap_or(1), None),
        (None | Some(1), Some(1)) => (1, Some(Raid::One)),
        (None | Some(2..), Some(10)) => (stripes.unwrap_or(2), Some(Raid::Ten)),
        _ => return Err("raid must be 1, with no stripes, or 10, with two or more".into()),
    };
    Ok(Layout { stripes, raid })
}

fn is_absolute(path: &Path) -> bool {
    path.is_absolute() && path.components().all(|part| part != Component::ParentDir)
}

fn interval(text: &str) -> Result<Option<Duration>, String> {
    match parse_duration(text) {
        None if text != "never" => {
            Err(format!("trimInterval {text:?} is not \"never\" or a time such as 90s, 30m or 24h"))
        }
        interval => Ok(interval),
    }
}

fn lvm_name(key: &str, value: Option<String>) -> Result<String, String> {
    let name = value.ok_or_else(|| format!("{key} is required"))?;
    let allowed = |c: char| c.is_ascii_alphanumeric() || "+_.-".contains(c);
    if name.is_empty() || name.len() > 127 || name.starts_with(['-', '.']) || !name.chars().all(allowed) {
        return Err(format!("{key} {name:?} is not a name that LVM allows"));
    }
    Ok(name)
}
