//! Translates the class parameters of TopoLVM, lvm-localpv and nfs-subdir-external-provisioner. Those of csi-driver-nfs
//! are the same as Cistern's.

use std::collections::BTreeMap;

use super::{
    error::{ModelError, Result},
    mkfs_options::MKFS_OPTIONS,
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
    let (mut group, mut pattern, mut thin, mut archives) = (None, None, false, None);
    for (key, value) in raw {
        let refuse = |why: &str| Err(ModelError::invalid(key, why));
        let lower = key.to_ascii_lowercase().replace("topolvm.cybozu.com/", "topolvm.io/");
        match (lower.as_str(), value.as_str()) {
            // An empty value is how an unset chart value renders.
            (
                "topolvm.io/device-class" | "topolvm.io/lvcreate-option-class" | "volgroup" | "vgpattern" | "thinprovision"
                | "scheduler" | "formatoptions" | "pathpattern" | "archiveondelete",
                "",
            )
            // Pods on one node can always share a volume, and the node with the most room is always chosen.
            | ("shared" | "storage", _)
            | ("scheduler", "SpaceWeighted" | "CapacityWeighted" | "VolumeWeighted")
            | ("thinprovision", "no" | "No" | "false") => {}
            ("topolvm.io/device-class", name) => pools.push(name.to_owned()),
            ("volgroup", name) => group = Some(name),
            ("vgpattern", text) => pattern = Some((key, text)),
            ("thinprovision", "yes") => thin = true,
            // lvm-localpv reads "true" as no, which its author will not have meant.
            ("thinprovision", _) => return refuse("it must be yes or no"),
            ("scheduler", _) => return refuse("Cistern places volumes only by free space; remove it"),
            ("pathpattern", text) => drop(own.insert("subDir".into(), sub_dir_template(key, text)?)),
            ("archiveondelete", text) => archives = Some(go_bool(key, text)?),
            ("formatoptions", text) => drop(own.insert(MKFS_OPTIONS.into(), text.into())),
            ("topolvm.io/lvcreate-option-class", _) => {
                return refuse("Cistern takes no lvcreate options; use a pool with stripes or raid");
            }
            _ => drop(own.insert(key.clone(), value.clone())),
        }
    }
    // nfs-subdir-external-provisioner archives by default, and its `onDelete` wins.
    let is_given = |name: &str| raw.iter().any(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_empty());
    if let Some(archives) = archives.or(is_given("pathPattern").then_some(true)).filter(|_| !is_given("onDelete")) {
        own.retain(|key, _| !key.eq_ignore_ascii_case("onDelete"));
        own.insert("onDelete".into(), if archives { "archive" } else { "delete" }.into());
    }
    for (own, alias) in [("subDir", "pathPattern"), (MKFS_OPTIONS, "formatOptions")] {
        if is_given(own) && is_given(alias) {
            return Err(ModelError::invalid("parameters", format!("give only one of {own} and {alias}")));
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

fn sub_dir_template(key: &str, pattern: &str) -> Result<String> {
    let template = pattern
        .replace("${.PVC.namespace}", "${pvc.metadata.namespace}")
        .replace("${.PVC.name}", "${pvc.metadata.name}");
    if template.contains("${.PVC.") {
        return Err(ModelError::invalid(
            key,
            "Cistern fills in only ${.PVC.namespace} and ${.PVC.name}; remove the rest",
        ));
    }
    Ok(template.trim_start_matches('/').into())
}

/// Reads a boolean as Go does.
fn go_bool(key: &str, text: &str) -> Result<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err(ModelError::invalid(key, "it must be true or false")),
    }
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
        assert_eq!(translated(&[("formatOptions", "-b 1024")]).unwrap(), "mkfsOptions=-b 1024");
        for pair in [
            ("vgpattern", "vg.*"),
            ("thinProvision", "true"),
            ("scheduler", "Random"),
            ("pathPattern", "${.PVC.labels.team}"),
            ("archiveOnDelete", "maybe"),
            ("topolvm.io/lvcreate-option-class", "raid1"),
        ] {
            assert!(translated(&[pair]).unwrap_err().to_string().starts_with(pair.0), "{pair:?}");
        }
        assert!(translated(&[("volgroup", "a"), ("Pool", "b")]).is_err());
    }

    #[test]
    fn values_that_change_nothing_at_the_peer_change_nothing_here() {
        for pair in [
            ("scheduler", "CapacityWeighted"),
            ("shared", "true"),
            ("storage", "LVM"),
            ("thinProvision", "false"),
            ("thinProvision", ""),
            ("formatOptions", ""),
            ("topolvm.io/lvcreate-option-class", ""),
            ("volgroup", ""),
        ] {
            assert_eq!(translated(&[("vgpattern", "^vg0$"), pair]).unwrap(), "pool=lvm:vg0", "{pair:?}");
        }
    }

    #[test]
    fn a_class_of_the_subdirectory_provisioner_keeps_its_paths_and_its_archives() {
        let pattern = ("pathPattern", "${.PVC.namespace}/${.PVC.name}");
        assert_eq!(
            translated(&[pattern]).unwrap(),
            "onDelete=archive subDir=${pvc.metadata.namespace}/${pvc.metadata.name}"
        );
        assert_eq!(translated(&[("archiveOnDelete", "false")]).unwrap(), "onDelete=delete");
        assert_eq!(translated(&[("archiveOnDelete", "True"), ("onDelete", "")]).unwrap(), "onDelete=archive");
        assert_eq!(translated(&[("archiveOnDelete", "false"), ("onDelete", "retain")]).unwrap(), "onDelete=retain");
        assert!(translated(&[pattern, ("subDir", "a")]).is_err());
    }
}
