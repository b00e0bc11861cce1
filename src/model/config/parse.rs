//! Parses the config file into a node's pools, of which no two share a name or storage, and the backup targets. Each
//! error names its line, and its pool or target.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_saphyr::Spanned;

use super::{Entry, PoolConfig, backup_target::TargetConfig, devices::Devices};
use crate::model::error::{ModelError, Result};

const MAX_POOLS: usize = 64;
const MAX_TARGETS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    pub pools: Vec<PoolConfig>,
    pub backup_targets: Vec<TargetConfig>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct File {
    #[serde(default)]
    pools: Vec<Spanned<Entry>>,
    /// Nodes that have their own pools, in place of `pools`.
    #[serde(default)]
    nodes: BTreeMap<String, NodeEntry>,
    #[serde(default)]
    backup_targets: Vec<Spanned<TargetConfig>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NodeEntry {
    pools: Vec<Spanned<Entry>>,
}

/// The config of `node`. A mistake in another node's pools is an error too.
pub fn config_of(node: &str, text: &str) -> Result<Config> {
    let file: File = serde_saphyr::from_str(text).map_err(|problem| ModelError::invalid("config", problem))?;
    let mut own = check_all(file.pools)?;
    for (name, NodeEntry { pools }) in file.nodes {
        let pools = check_all(pools)?;
        if name == node {
            own = pools;
        }
    }
    Ok(Config { pools: own, backup_targets: check_targets(file.backup_targets)? })
}

fn check_targets(entries: Vec<Spanned<TargetConfig>>) -> Result<Vec<TargetConfig>> {
    if entries.len() > MAX_TARGETS {
        return Err(ModelError::invalid("config", format!("there can be at most {MAX_TARGETS} backup targets")));
    }
    let mut targets: Vec<TargetConfig> = Vec::new();
    for Spanned { value: target, referenced, .. } in entries {
        let field = format!("line {}, backup target {:?}", referenced.line(), target.name);
        target.check().map_err(|problem| ModelError::invalid(&field, problem))?;
        if targets.iter().any(|earlier| earlier.name == target.name) {
            return Err(ModelError::invalid(field, "two targets have this name"));
        }
        targets.push(target);
    }
    Ok(targets)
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
    keep_selectors_apart(&mut pools);
    Ok(pools)
}

/// Pools look for disks at the same time, so no disk may match two of them.
fn keep_selectors_apart(pools: &mut [PoolConfig]) {
    let listed: Vec<_> = pools.iter().flat_map(|pool| pool.devices.listed()).cloned().collect();
    let mut earlier = Vec::new();
    for pool in pools {
        if let Devices::Selected(selector) = &mut pool.devices {
            (selector.earlier, selector.listed_elsewhere) = (earlier.clone(), listed.clone());
            earlier.push(selector.conditions.clone());
        }
    }
}

fn clash(earlier: &PoolConfig, later: &PoolConfig) -> Option<String> {
    let shares_a_disk = later.devices.listed().iter().any(|device| earlier.devices.listed().contains(device));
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

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;
    use crate::model::{
        config::{Backing, devices::DiskTraits},
        size::Bytes,
    };

    const THREE_POOLS: &str = "pools:
  - {name: fast, type: lvm-thin, volumeGroup: vg0, thinPool: pool, overprovisionRatio: 2.5, default: true}
  - {name: bulk, type: lvm, volumeGroup: vg1, spare: 1048576}
  - {name: scratch, type: file, path: /var/lib/scratch, capacity: 100Gi}
";

    fn pools_of(node: &str, text: &str) -> Result<Vec<PoolConfig>> {
        config_of(node, text).map(|config| config.pools)
    }

    #[test]
    fn a_backup_targets_mistakes_are_named() {
        let target = "  - {name: far, repository: 's3:s3.example/b', secretDir: /keys, bandwidth: 1048576}\n";
        let text = format!("backupTargets:\n{target}");
        assert_eq!(config_of("a", &text).unwrap().backup_targets[0].bandwidth(), Ok(Some(Bytes::mib(1))));
        for (text, expected) in [
            (text.clone() + target, "line 3, backup target \"far\": two targets"),
            (text.replace("/keys", "keys"), "secretDir must be absolute"),
            (text.replace("1048576", "10Ki"), "less than 1Mi"),
            (text.replace("secretDir", "secretName"), "unknown field `secretName`"),
            (text.replace("/b'", "'"), "names no bucket"),
        ] {
            let message = config_of("a", &text).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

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
            ("spare: 1048576", "deviceSelector: {}", "has no condition"),
            ("spare: 1048576", "deviceSelector: {paths: [nvme*]}", "not under /dev"),
            ("spare: 1048576", "deviceSelector: {paths: ['/dev/sd[']}", "invalid range pattern"),
            ("spare: 1048576", "deviceSelector: {minsize: 1Gi}", "unknown field `minsize`"),
            ("spare: 1048576", "deviceSelector: {minSize: 2Ti, maxSize: 1Ti}", "larger than its maxSize"),
            ("spare: 1048576", "deviceSelector: {rotational: true}, devices: [/dev/sdb]", "only one of"),
            ("capacity: 100Gi", "deviceSelector: {rotational: true}", "deviceSelector does not apply"),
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

    #[test]
    fn a_disk_goes_to_the_pool_that_lists_it_or_else_to_the_first_that_matches() {
        let text = "pools:
  - {name: a, type: lvm, volumeGroup: a, deviceSelector: {rotational: 'false', model: 'samsung *', maxSize: 2Ti}}
  - {name: b, type: lvm, volumeGroup: b, deviceSelector: {paths: ['/dev/sd?', '/dev/disk/by-id/nvme-*'], minSize: 1073741824}}
  - {name: c, type: lvm, volumeGroup: c, devices: [/dev/disk/by-id/mine]}";
        let pools = pools_of("a", text).unwrap();
        let taken_by = |paths: &[&str], gib: u64, is_rotational, model: &str| {
            let paths = paths.iter().map(PathBuf::from).collect();
            let disk = DiskTraits { paths, size: Bytes(gib << 30), is_rotational, model: model.into() };
            let takes = |pool: &&PoolConfig| matches!(&pool.devices, Devices::Selected(selector) if selector.mismatch(&disk).is_none());
            pools.iter().filter(takes).map(|pool| pool.name.as_str()).collect::<String>()
        };
        assert_eq!(taken_by(&["/dev/sda"], 2048, false, "Samsung SSD 870"), "a");
        assert_eq!(taken_by(&["/dev/sda"], 2049, false, "Samsung SSD 870"), "b");
        assert_eq!(taken_by(&["/dev/sda"], 1, true, "Samsung HD"), "b");
        assert_eq!(taken_by(&["/dev/nvme0n1", "/dev/disk/by-id/nvme-x"], 1, false, ""), "b");
        assert_eq!(taken_by(&["/dev/nvme0n1"], 1, false, ""), "");
        assert_eq!(taken_by(&["/dev/sda"], 0, true, ""), "");
        assert_eq!(taken_by(&["/dev/sda", "/dev/disk/by-id/mine"], 1, false, "Samsung SSD 870"), "");
    }
}
