//! Translates the class parameters of TopoLVM and lvm-localpv. Those of csi-driver-nfs are the same as Cistern's.

use std::collections::BTreeMap;

use super::{
    error::{ModelError, Result},
    names::is_plain_name,
};

/// The name that finds a pool by its volume group. No pool's own name has a colon.
pub fn pool_alias(volume_group: &str, thin: bool) -> String {
    format!("{}:{volume_group}", if thin { "lvm-thin" } else { "lvm" })
}

pub fn is_pool_alias(name: &str) -> bool {
    name.split_once(':').is_some_and(|(kind, group)| ["lvm", "lvm-thin"].contains(&kind) && is_plain_name(group, 127))
}

pub fn translate(raw: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    let (mut own, mut pools) = (BTreeMap::new(), Vec::new());
    let (mut group, mut pattern, mut thin) = (None, None, false);
    for (key, value) in raw {
        let refuse = |why: &str| Err(ModelError::invalid(key, why));
        let lower = key.to_ascii_lowercase().replace("topolvm.cybozu.com/", "topolvm.io/");
        match (lower.as_str(), value.as_str()) {
            ("topolvm.io/device-class", name) => pools.extend((!name.is_empty()).then(|| name.to_owned())),
            ("volgroup", name) => group = Some(name),
            ("vgpattern", text) => pattern = Some((key, text)),
            ("thinprovision", "yes") => thin = true,
            // Pods on one node can always share a volume, and the node with the most room is always chosen.
            ("thinprovision", "no")
            | ("shared", "yes" | "no")
            | ("scheduler", "SpaceWeighted")
            | ("storage", "lvm") => {}
            ("thinprovision" | "shared", _) => return refuse("it must be yes or no"),
            ("scheduler", _) => return refuse("Cistern places volumes only by free space; remove it"),
            ("formatoptions", _) => return refuse("Cistern takes no mkfs options but blockSize; remove it"),
            ("topolvm.io/lvcreate-option-class", _) => {
                return refuse("Cistern takes no lvcreate options; use a pool with stripes or raid");
            }
            _ => drop(own.insert(key.clone(), value.clone())),
        }
    }
    if let (None, Some((key, pattern))) = (group, pattern) {
        let name =
            pattern.strip_prefix('^').and_then(|rest| rest.strip_suffix('$')).filter(|name| is_plain_name(name, 127));
        group =
            Some(name.ok_or_else(|| ModelError::invalid(key, "Cistern matches no patterns; use volgroup, or pool"))?);
    }
    if thin && group.is_none() {
        return Err(ModelError::invalid("thinProvision", "it needs volgroup; or name a thin pool with pool"));
    }
    for pool in pools.into_iter().chain(group.map(|group| pool_alias(group, thin))) {
        if own.keys().any(|key| key.eq_ignore_ascii_case("pool")) {
            return Err(ModelError::invalid(
                "parameters",
                "give only one of pool, volgroup and topolvm.io/device-class",
            ));
        }
        own.insert("pool".into(), pool);
    }
    Ok(own)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated(pairs: &[(&str, &str)]) -> Result<String> {
        let own = translate(&pairs.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect())?;
        Ok(own.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn the_peers_classes_name_a_pool_or_the_parameter_that_cannot_work() {
        assert_eq!(translated(&[("topolvm.cybozu.com/device-class", "ssd")]).unwrap(), "pool=ssd");
        assert_eq!(translated(&[("topolvm.io/device-class", "")]).unwrap(), "");
        let openebs =
            [("storage", "lvm"), ("volgroup", "vg0"), ("vgpattern", ".*"), ("shared", "yes"), ("fsType", "xfs")];
        assert_eq!(translated(&openebs).unwrap(), "fsType=xfs pool=lvm:vg0");
        assert_eq!(translated(&[("vgpattern", "^vg0$"), ("thinProvision", "yes")]).unwrap(), "pool=lvm-thin:vg0");
        for pair in [
            ("vgpattern", "vg.*"),
            ("thinProvision", "true"),
            ("scheduler", "VolumeWeighted"),
            ("formatOptions", "-b 1024"),
            ("topolvm.io/lvcreate-option-class", "raid1"),
        ] {
            assert!(translated(&[pair]).unwrap_err().to_string().starts_with(pair.0), "{pair:?}");
        }
        assert!(translated(&[("volgroup", "a"), ("Pool", "b")]).is_err());
    }
}
