//! The attributes of an NFS PersistentVolume that has no record, read as csi-driver-nfs reads them.
//!
//! Attributes cannot be edited, and name a directory that exists. So this is more lenient than a class's parameters.

use std::collections::BTreeMap;

use super::{
    error::{ModelError, Result},
    nfs::{Server, Share, SubDir, mount_source},
    parameters::{CLAIM_NAME, CLAIM_NAMESPACE, PV_NAME, parse_mount_permissions},
};

const VARIABLES: [(&str, &str); 3] = [
    ("${pvc.metadata.name}", CLAIM_NAME),
    ("${pvc.metadata.namespace}", CLAIM_NAMESPACE),
    ("${pv.metadata.name}", PV_NAME),
];

#[derive(Debug, PartialEq)]
pub struct StaticVolume {
    pub server: Server,
    pub share: Share,
    pub sub_dir: Option<SubDir>,
    pub mode: Option<u32>,
    /// A comma-separated list, which follows the PersistentVolume's own mount options.
    pub mount_options: Option<String>,
}

impl StaticVolume {
    /// Returns `None` if the attributes name neither a server nor a share.
    pub fn parse(attributes: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let get = |name: &str| {
            let found = attributes.iter().find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_empty());
            found.map(|(_, value)| value.as_str())
        };
        let (server, share) = match (get("server"), get("share")) {
            (None, None) => return Ok(None),
            (None, _) => return Err(ModelError::Missing("for an NFS volume, the attribute server")),
            (_, None) => return Err(ModelError::Missing("for an NFS volume, the attribute share")),
            (Some(server), Some(share)) => (Server::parse(server)?, Share::parse(&without_dots(share))?),
        };
        // Other keys are passed over, but without its directory a pod would get the whole share.
        if let Some(key) = attributes.keys().find(|key| is_meant_for_sub_dir(key)) {
            return Err(ModelError::invalid(
                "volumeAttributes",
                format!("{key:?} is unknown; the nearest known key is \"subDir\""),
            ));
        }
        let fill_in =
            |path: String, (variable, key)| get(key).map_or(path.clone(), |value| path.replace(variable, value));
        let sub_dir = without_dots(&VARIABLES.into_iter().fold(get("subDir").unwrap_or_default().into(), fill_in));
        Ok(Some(Self {
            server,
            share,
            sub_dir: sub_dir.strip_prefix('/').filter(|path| !path.is_empty()).map(SubDir::parse).transpose()?,
            mode: get("mountPermissions").map_or(Ok(None), parse_mount_permissions)?,
            mount_options: get("mountOptions").map(String::from),
        }))
    }

    pub fn source(&self) -> String {
        mount_source(&self.server, &self.share, self.sub_dir.as_ref())
    }

    /// The attributes that `parse` reads back as this value.
    pub fn attributes(&self) -> BTreeMap<String, String> {
        let pairs = [
            ("server", Some(self.server.to_string())),
            ("share", Some(self.share.to_string())),
            ("subDir", self.sub_dir.as_ref().map(SubDir::to_string)),
            ("mountPermissions", self.mode.map(|mode| format!("{mode:04o}"))),
            ("mountOptions", self.mount_options.clone()),
        ];
        pairs.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
    }
}

/// Returns an absolute path without empty names or `.`.
fn without_dots(path: &str) -> String {
    format!("/{}", path.split('/').filter(|name| !["", "."].contains(name)).collect::<Vec<_>>().join("/"))
}

fn is_meant_for_sub_dir(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    key != "subdir" && (key.starts_with("sub") || strsim::damerau_levenshtein(&key, "subdir") <= 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(more: &[(&str, &str)]) -> Result<StaticVolume> {
        let pairs = [("Server", "nas"), ("share", "/x/./")].into_iter().chain(more.iter().copied());
        StaticVolume::parse(&pairs.map(|(key, value)| (key.into(), value.into())).collect()).map(Option::unwrap)
    }

    #[test]
    fn a_directory_is_found_however_it_is_spelt() {
        for (sub_dir, source) in [
            ("/a/", "nas:/x/a"),
            ("./a//b", "nas:/x/a/b"),
            ("/", "nas:/x"),
            (".", "nas:/x"),
            ("${pvc.metadata.name}/${pvc.metadata.labels.team}", "nas:/x/db/${pvc.metadata.labels.team}"),
        ] {
            assert_eq!(parse(&[("subdir", sub_dir), (CLAIM_NAME, "db")]).unwrap().source(), source);
        }
        assert!(parse(&[("subDir", "/../y")]).is_err());
    }

    #[test]
    fn unknown_keys_are_passed_over_unless_they_may_name_the_directory() {
        assert_eq!(parse(&[("provisioner_driver", "nfs"), ("onDelete", "x")]).unwrap(), parse(&[]).unwrap());
        for key in ["subPath", "sub_dir", "sudDir"] {
            assert!(parse(&[(key, "a")]).unwrap_err().to_string().contains(key));
        }
    }

    #[test]
    fn attributes_read_back() {
        let volume = parse(&[("subDir", "a"), ("mountPermissions", "770"), ("mountOptions", "vers=4.1,hard")]).unwrap();
        assert_eq!((volume.mode, volume.mount_options.as_deref()), (Some(0o770), Some("vers=4.1,hard")));
        assert_eq!(StaticVolume::parse(&volume.attributes()).unwrap(), Some(volume));
    }
}
