//! Where an NFS volume is. Every part is checked here, once, before it can reach a path or a command.

use std::{fmt, net::Ipv6Addr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    error::{ModelError, Result},
    mount_options::MountOptions,
    names::is_plain_name,
};

/// Names that start with this, at any depth of an export, are Cistern's own.
pub const RESERVED_PREFIX: &str = ".cistern";

const MAX_PATH_BYTES: usize = 1024;
const MAX_NAME_BYTES: usize = 255;
const MAX_DEPTH: usize = 16;

/// Declares a string that only `parse` can make, even when it is read back from a record.
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = ModelError;

            fn try_from(text: String) -> Result<Self> {
                Self::parse(&text)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

checked_text!(
    /// A host name, an IPv4 address, or an IPv6 address in brackets.
    Server
);
checked_text!(
    /// An absolute path on the server.
    Share
);
checked_text!(
    /// A relative path that stays beneath the share.
    SubDir
);

impl Server {
    pub fn parse(text: &str) -> Result<Self> {
        if let Ok(address) = text.trim_matches(['[', ']']).parse::<Ipv6Addr>() {
            return Ok(Self(format!("[{address}]")));
        }
        // A final dot keeps the resolver from trying the search domains.
        if is_plain_name(text.strip_suffix('.').unwrap_or(text), 253) {
            return Ok(Self(text.into()));
        }
        Err(ModelError::invalid(
            "server",
            format!("{text:?} is not a host name or an IP address; a port goes in the mount options"),
        ))
    }
}

impl Share {
    pub fn parse(text: &str) -> Result<Self> {
        if text.is_empty() {
            return Err(ModelError::Missing("share"));
        }
        Ok(Self(format!("/{}", components("share", text)?.join("/"))))
    }
}

impl SubDir {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |problem: &str| Err(ModelError::invalid("subDir", format!("{text:?} {problem}")));
        let names = components("subDir", text)?;
        if text.starts_with('/') || names.is_empty() {
            return invalid("must be a relative path, such as team/data");
        }
        // An empty name is a template variable that came out empty, which would move the volume up a level.
        if text.trim_end_matches('/').split('/').any(str::is_empty) {
            return invalid("has an empty directory name");
        }
        if names.iter().any(|name| name.to_ascii_lowercase().starts_with(RESERVED_PREFIX)) {
            return invalid("uses a name that starts with .cistern, which is reserved");
        }
        Ok(Self(names.join("/")))
    }

    /// The directories above the volume's own, outermost first, and then its own name.
    pub fn split(&self) -> (Vec<&str>, &str) {
        match self.0.rsplit_once('/') {
            Some((parents, name)) => (parents.split('/').collect(), name),
            None => (Vec::new(), &self.0),
        }
    }

    /// Whether the two are one directory, or one lies in the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.0.split('/').zip(other.0.split('/')).all(|(ours, theirs)| ours == theirs)
    }

    pub fn ancestors(&self) -> impl Iterator<Item = Self> {
        self.0.match_indices('/').map(|(end, _)| Self(self.0[..end].into()))
    }
}

fn components<'a>(field: &str, path: &'a str) -> Result<Vec<&'a str>> {
    if path.len() > MAX_PATH_BYTES {
        return Err(ModelError::invalid(field, format!("it is longer than {MAX_PATH_BYTES} bytes")));
    }
    let names: Vec<&str> = path.split('/').filter(|name| !name.is_empty()).collect();
    let problem = if names.iter().any(|name| matches!(*name, "." | "..")) {
        "must not hold . or ..".into()
    } else if path.contains(char::is_control) {
        "holds a control character".into()
    } else if names.iter().any(|name| name.len() > MAX_NAME_BYTES) {
        format!("has a name longer than {MAX_NAME_BYTES} bytes")
    } else if names.len() > MAX_DEPTH {
        format!("is more than {MAX_DEPTH} directories deep")
    } else {
        return Ok(names);
    };
    Err(ModelError::invalid(field, format!("{path:?} {problem}")))
}

/// `server:/path`, as `mount.nfs` takes it.
pub fn mount_source(server: &Server, share: &Share, sub_dir: Option<&SubDir>) -> String {
    match sub_dir {
        Some(sub_dir) => format!("{server}:{}/{sub_dir}", share.0.trim_end_matches('/')),
        None => format!("{server}:{share}"),
    }
}

/// What happens to the directory when the volume is deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnDelete {
    #[default]
    Delete,
    Retain,
    Archive,
}

/// The volume's directory on an NFS export.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NfsDirectory {
    pub server: Server,
    pub share: Share,
    pub sub_dir: SubDir,
    pub on_delete: OnDelete,
    /// The directory's permission bits, shown in decimal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub mount_permissions: Option<u32>,
    /// The class's mount options. Deleting the volume needs them, and DeleteVolume carries none.
    #[serde(default, skip_serializing_if = "MountOptions::is_empty")]
    pub mount_options: MountOptions,
}

/// An NFS export, and how to mount it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Export {
    pub server: Server,
    pub share: Share,
    pub mount_options: MountOptions,
}

impl Export {
    pub fn source(&self) -> String {
        mount_source(&self.server, &self.share, None)
    }
}

impl NfsDirectory {
    /// The directory's path on the server.
    pub fn path(&self) -> std::path::PathBuf {
        std::path::Path::new(&self.share.0).join(&self.sub_dir.0)
    }

    pub fn export(&self) -> Export {
        Export { server: self.server.clone(), share: self.share.clone(), mount_options: self.mount_options.clone() }
    }

    pub fn source(&self) -> String {
        mount_source(&self.server, &self.share, Some(&self.sub_dir))
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn sources_are_written_as_mount_nfs_wants() {
        let source = |server, share, sub_dir: Option<&str>| {
            let sub_dir = sub_dir.map(|path| SubDir::parse(path).unwrap());
            mount_source(&Server::parse(server).unwrap(), &Share::parse(share).unwrap(), sub_dir.as_ref())
        };
        assert_eq!(source("nas.example", "/", Some("a/b/")), "nas.example:/a/b");
        assert_eq!(source("::1", "export//k8s/", None), "[::1]:/export/k8s");
        assert_eq!(source("nfs.svc.cluster.local.", "/", None), "nfs.svc.cluster.local.:/");
        assert_eq!(source("[::1]", "/", None), "[::1]:/");
    }

    #[test]
    fn a_server_cannot_smuggle_an_option_or_a_path() {
        for text in ["", "-oremount", "nas:2049", "nas:/x", "a b", "a,b"] {
            assert!(Server::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_sub_dir_cannot_leave_the_share() {
        for text in
            ["", "/", "/etc", "../canary", "a/../..", ".", "a//b", ".cistern", "a/.Cistern-x", "a\0b", &"a/".repeat(17)]
        {
            assert!(SubDir::parse(text).is_err(), "{text}");
        }
        assert!(serde_json::from_str::<SubDir>(r#""../canary""#).is_err());
    }

    #[test]
    fn ancestors_run_from_the_share_down() {
        let ancestors: Vec<String> = SubDir::parse("a/b/c").unwrap().ancestors().map(|path| path.0).collect();
        assert_eq!(ancestors, ["a", "a/b"]);
    }

    proptest! {
        #![proptest_config(crate::model::seeded())]

        #[test]
        fn an_accepted_sub_dir_is_only_plain_names(text in "[a./]{0,8}") {
            if let Ok(sub_dir) = SubDir::parse(&text) {
                prop_assert!(Path::new(&sub_dir.0).components().all(|part| matches!(part, Component::Normal(_))));
                prop_assert!(!sub_dir.split().1.is_empty());
            }
        }
    }
}
