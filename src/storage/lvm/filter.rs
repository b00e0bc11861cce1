//! The device filter that keeps Cistern's LVM commands out of tenants' data. LVM does not look inside LVs, but does scan
//! loop devices and dm-crypt mappings. There a tenant's volume group could pass for the node's own, or make its name
//! ambiguous. And the scan of a mapping hangs while the LV beneath it is suspended for a snapshot.

use std::{fs::File, os::unix::fs::FileExt};

use crate::{
    host::{device::Device, error::Result},
    storage::stack::layer::{MAPPING_PREFIX, is_tenants_loop},
};

#[derive(Default)]
pub struct Filter {
    /// Loop devices on which a tenant has made a physical volume.
    pub loops: Vec<Device>,
    /// True from the time that the node first has an encrypted volume open.
    pub mappings: bool,
    /// What `lvmconfig` says of the host's own filter, once that has been needed.
    pub hosts: Option<String>,
}

impl Filter {
    pub fn hides_anything(&self) -> bool {
        self.mappings || !self.loops.is_empty()
    }

    /// The setting for `--config`. It replaces the host's filter, and so repeats that.
    pub fn setting(&self) -> Option<String> {
        let loops = self.loops.iter().map(|device| format!("\"r|^{device}$|\""));
        let hosts = self.hosts.as_deref().and_then(|line| line.trim().strip_prefix("filter=")).unwrap_or_default();
        // A last pattern that accepts everything is the default, and would accept a hidden device by another name.
        let hosts = hosts.trim_matches(['[', ']']);
        let hosts = [r#""a|.*|""#, r#""a/.*/""#].iter().find_map(|all| hosts.strip_suffix(all)).unwrap_or(hosts);
        let hosts = Some(hosts.trim_end_matches([',', ' ']).to_owned()).filter(|patterns| !patterns.is_empty());
        let patterns: Vec<String> = loops.chain(self.mappings.then(mappings_pattern)).chain(hosts).collect();
        self.hides_anything().then(|| format!("devices/filter=[{}]", patterns.join(",")))
    }
}

pub fn mappings_pattern() -> String {
    format!("\"r|^/dev/mapper/{MAPPING_PREFIX}(local|share)1-|\"")
}

/// Blocks.
pub fn tenants_physical_volumes() -> Result<Vec<Device>> {
    Ok(Device::all()?.into_iter().filter(|device| is_tenants_loop(device) && has_label(device)).collect())
}

/// Whether the device has LVM's PV label, which starts one of the first four sectors.
fn has_label(device: &Device) -> bool {
    let mut start = [0; 2048];
    File::open(device.path()).and_then(|file| file.read_exact_at(&mut start, 0)).is_ok()
        && start.chunks(512).any(|sector| sector.starts_with(b"LABELONE"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_patterns_follow_cisterns_own() {
        let setting = |hosts: &str, mappings| Filter { loops: vec![], mappings, hosts: Some(hosts.into()) }.setting();
        let with = |rest: &str| Some(format!("devices/filter=[{}{rest}]", mappings_pattern()));
        assert_eq!(setting(r#"filter="r|sdb|""#, false), None);
        assert_eq!(setting("filter=\"a|.*|\"\n", true), with(""));
        assert_eq!(setting(r#"filter=["r|sd[bc]|","a|.*|"]"#, true), with(r#","r|sd[bc]|""#));
        assert_eq!(setting(r#"filter=["a|mpath|","r|.*|"]"#, true), with(r#","a|mpath|","r|.*|""#));
    }
}
