//! Parses and validates the config file. Each error names its line and its pool.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::{Backing, DEFAULT_TRIM_INTERVAL, Layout, PoolConfig, Raid, parse_duration};
use crate::model::{
    error::{ModelError, Result},
    names::is_plain_name,
    size::Bytes,
};

const MAX_POOLS: usize = 64;
const MAX_STRIPES: u8 = 64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    pools: Vec<Spanned<Entry>>,
    /// Nodes that have their own pools, in place of `pools`.
    #[serde(default)]
    nodes: BTreeMap<String, NodeEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeEntry {
    pools: Vec<Spanned<Entry>>,
}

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
    #[serde(default, deserialize_with = "quantity")]
    capacity: Option<Bytes>,
    #[serde(default, deserialize_with = "quantity")]
    spare: Option<Bytes>,
    overprovision_ratio: Option<f64>,
    #[serde(default)]
    devices: Vec<PathBuf>,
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

fn quantity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Bytes>, D::Error> {
    String::deserialize(deserializer)?.parse().map(Some).map_err(serde::de::Error::custom)
}

/// The pools of `node`. A mistake in another node's pools is an error too.
pub fn pools_of(node: &str, text: &str) -> Result<Vec<PoolConfig>> {
    let file: File = serde_saphyr::from_str(text).map_err(|problem| ModelError::invalid("config", problem))?;
    let mut own = check_all(file.pools)?;
    for (name, NodeEntry { pools }) in file.nodes {
        let pools = check_all(pools)?;
        if name == node {
            own = pools;
        }
    }
    Ok(own)
}

fn check_all(entries: Vec<Spanned<Entry>>) -> Result<Vec<PoolConfig>> {
    if entries.len() > MAX_POOLS {
        return Err(ModelError::invalid("config", format!("a node can have at most {MAX_POOLS} pools")));
    }
    let mut pools: Vec<PoolConfig> = Vec::new();
    for Spanned { value: entry, referenced, .. } in entries {
        let field = format!("line {}, pool {:?}", referenced.line(), entry.name);
        let pool = entry.check().map_err(|problem| ModelError::invalid(&field, problem))?;
        if let Some(problem) = pools.iter().find_map(|earlier| clash(earlier, &pool)) {
            return Err(ModelError::invalid(field, problem));
        }
        pools.push(pool);
    }
    if let [only] = pools.as_mut_slice() {
        only.default = true;
    }
    Ok(pools)
}

fn clash(earlier: &PoolConfig, later: &PoolConfig) -> Option<String> {
    let shares_a_disk = later.devices.iter().any(|device| earlier.devices.contains(device));
    let same_storage = earlier.has_storage_of(later) || shares_a_disk;
    if earlier.name == later.name {
        Some("two pools have this name".into())
    } else if earlier.default && later.default {
        Some(format!("it and {:?} are both the default; choose one", earlier.name))
    } else {
        same_storage
            .then(|| format!("it has the same storage as {:?}, whose space would be counted twice", earlier.name))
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

impl Entry {
    fn check(self) -> Result<PoolConfig, String> {
        if !is_plain_name(&self.name, 63) {
            return Err("a name is up to 63 letters, digits, '.', '_' or '-'".into());
        }
        for (key, given, applies) in [
            ("volumeGroup", self.volume_group.is_some(), self.kind != PoolType::File),
            ("thinPool", self.thin_pool.is_some(), self.kind == PoolType::LvmThin),
            ("devices", !self.devices.is_empty(), self.kind != PoolType::File),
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
        if let Some(device) = self.devices.iter().find(|device| !is_absolute(device) || !device.starts_with("/dev")) {
            return Err(format!("device {} is not a path under /dev", device.display()));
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
            devices: self.devices,
            trim_interval,
        })
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    const THREE_POOLS: &str = "pools:
  - {name: fast, type: lvm-thin, volumeGroup: vg0, thinPool: pool, overprovisionRatio: 2.5, default: true}
  - {name: bulk, type: lvm, volumeGroup: vg1, spare: 1048576}
  - {name: scratch, type: file, path: /var/lib/scratch, capacity: 100Gi}
";

    #[test]
    fn each_type_of_pool_is_read() {
        let pools = pools_of("a", THREE_POOLS).unwrap();
        let thin = Backing::Thin { volume_group: "vg0".into(), thin_pool: "pool".into() };
        assert_eq!(
            pools[0],
            PoolConfig {
                name: "fast".into(),
                default: true,
                backing: thin,
                overprovision_ratio: 2.5,
                ..PoolConfig::embedded(PathBuf::new())
            }
        );
        assert_eq!((pools[1].spare, pools[1].default), (Bytes::mib(1), false));
        assert_eq!(
            pools[2].backing,
            Backing::File { path: "/var/lib/scratch".into(), capacity: Some(Bytes(100 << 30)) }
        );
    }

    #[test]
    fn the_way_a_file_was_saved_does_not_matter() {
        let saved = format!("\u{feff}# pools\n{}", THREE_POOLS.replace("2.5", "\"2.5\"")).replace('\n', "\r\n");
        assert_eq!(pools_of("a", &saved).unwrap(), pools_of("a", THREE_POOLS).unwrap());
    }

    #[test]
    fn a_node_that_is_named_has_only_its_own_pools() {
        let text =
            format!("{THREE_POOLS}nodes:\n  b:\n    pools: [{{name: own, type: lvm, volumeGroup: vg, stripes: '2'}}]");
        assert_eq!(["a", "b"].map(|node| pools_of(node, &text).unwrap().len()), [3, 1]);
        let error = pools_of("a", &text.replace("'2'", "0")).unwrap_err().to_string();
        assert!(error.starts_with("line 7, pool \"own\""), "{error}");
    }

    #[test]
    fn a_lone_pool_is_the_default() {
        assert!(pools_of("a", "pools: [{name: a, type: lvm, volumeGroup: vg}]").unwrap()[0].default);
    }

    #[test]
    fn mistakes_are_named() {
        for (from, to, expected) in [
            ("volumeGroup: vg1", "volumegroup: vg1", "line 3"),
            ("type: lvm,", "type: zfs,", "lvm-thin"),
            ("100Gi", "100GB", "is not a size"),
            ("thinPool: pool, ", "", "line 2, pool \"fast\": thinPool is required"),
            ("vg1", "--help", "not a name that LVM allows"),
            ("spare: 1048576", "thinPool: p", "thinPool does not apply"),
            ("spare: 1048576", "default: true", "both the default"),
            ("spare: 1048576", "raid: 5", "raid must be 1"),
            ("spare: 1048576", "raid: 1, stripes: 2", "raid must be 1"),
            ("spare: 1048576", "stripes: 0", "stripes must be"),
            ("spare: 1048576", "devices: [sdb]", "not a path under /dev"),
            ("default: true", "trimInterval: daily", "such as 90s"),
            ("default: true", "stripes: 2", "stripes does not apply"),
            ("name: bulk", "name: fast", "two pools have this name"),
            ("2.5", "0.5", "between 1 and 1000"),
            ("/var/lib/scratch", "scratch", "line 4, pool \"scratch\": path must be absolute"),
            ("type: file, path: /var/lib/scratch, capacity: 100Gi", "type: lvm, volumeGroup: vg1", "same storage"),
        ] {
            let message = pools_of("a", &THREE_POOLS.replace(from, to)).unwrap_err().to_string();
            assert!(message.contains(expected), "{to}: {message}");
        }
    }
}
