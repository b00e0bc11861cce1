//! A node's pools, as its config file gives them. Read by the node agent and by `cistern doctor`.
//!
//! A `PoolConfig` from `parse` is valid in itself, and shares no name or storage with the node's other pools.

pub mod parse;

use std::{path::PathBuf, time::Duration};

use super::{aliases::pool_alias, size::Bytes};

pub const MAX_CONFIG_BYTES: u64 = 1 << 20;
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
    pub devices: Vec<PathBuf>,
    pub trim_interval: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    Thick { volume_group: String, layout: Layout },
    Thin { volume_group: String, thin_pool: String },
    File { path: PathBuf, capacity: Option<Bytes> },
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
            devices: Vec::new(),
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
