//! What a volume holds, and how a caller wants to use it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    error::{ModelError, Result},
    mount_options::MountOptions,
    size::Bytes,
};

/// What a local volume holds: a raw block device, or a filesystem. Never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Content {
    Block,
    Ext4,
    Xfs,
    Btrfs,
}

impl Content {
    pub fn filesystem(name: &str) -> Result<Self> {
        [Self::Ext4, Self::Xfs, Self::Btrfs]
            .into_iter()
            .find(|filesystem| filesystem.name().eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                ModelError::invalid("fsType", format!("a local volume cannot hold {name:?}; use ext4, xfs or btrfs"))
            })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Block => "block",
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
            Self::Btrfs => "btrfs",
        }
    }

    /// The smallest useful volume with this content.
    pub fn minimum_size(self) -> Bytes {
        Bytes::mib(match self {
            Self::Block => 1,
            Self::Ext4 => 16,
            Self::Xfs => 300,
            Self::Btrfs => 256,
        })
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Who may use the volume at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    OneTarget,
    OneNode,
    ManyNodes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Block,
    Mount { fs_type: Option<String>, options: MountOptions, group: Option<u32> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capability {
    pub access: Access,
    pub sharing: Sharing,
    pub read_only: bool,
}

impl Capability {
    /// The content that this capability needs of a local volume; `None` if any filesystem will do.
    pub fn local_content(&self) -> Result<Option<Content>> {
        if self.sharing == Sharing::ManyNodes {
            return Err(ModelError::invalid(
                "access mode",
                "a local volume is on one node; use ReadWriteOnce or ReadWriteOncePod, or a class with the parameter \
                 readWriteMany: \"true\"",
            ));
        }
        match &self.access {
            Access::Block => Ok(Some(Content::Block)),
            Access::Mount { fs_type, .. } => fs_type.as_deref().map(Content::filesystem).transpose(),
        }
    }

    pub fn check_local(&self, content: Content) -> Result<()> {
        match self.local_content()? {
            Some(wanted) if wanted == content => Ok(()),
            None if content != Content::Block => Ok(()),
            wanted => {
                let wanted = wanted.map_or("a filesystem", Content::name);
                Err(ModelError::invalid(
                    "volume capability",
                    format!("it asks for {wanted}, but the volume is {content}"),
                ))
            }
        }
    }

    /// The capability that a share's NFS server needs of the local volume behind it.
    pub fn through_server(&self) -> Result<Self> {
        if self.access == Access::Block {
            return Err(ModelError::invalid(
                "volume mode",
                "a block device cannot be shared between nodes; use Filesystem",
            ));
        }
        Ok(Self { sharing: Sharing::OneNode, ..self.clone() })
    }

    pub fn check_nfs(&self) -> Result<()> {
        match &self.access {
            Access::Block => Err(ModelError::invalid(
                "volume mode",
                "an NFS volume cannot be a block device; use Filesystem, or a local class",
            )),
            // A provisioner with `--default-fstype` sends a filesystem type for every class.
            Access::Mount { .. } => Ok(()),
        }
    }

    /// The options to mount with, `ro` included if the access mode only reads.
    pub fn options(&self) -> MountOptions {
        let options = match &self.access {
            Access::Block => MountOptions::default(),
            Access::Mount { options, .. } => options.clone(),
        };
        options.read_only_if(self.read_only)
    }
}

/// The content of a new local volume that must serve all of `capabilities`.
pub fn choose_content(capabilities: &[Capability], class_default: Option<Content>) -> Result<Content> {
    let mut named = None;
    for capability in capabilities {
        named = named.or(capability.local_content()?);
    }
    let content = named.or(class_default).unwrap_or(Content::Ext4);
    capabilities.iter().try_for_each(|capability| capability.check_local(content))?;
    Ok(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capability(fs_type: &str) -> Capability {
        let access = match fs_type {
            "block" => Access::Block,
            name => Access::Mount {
                fs_type: (!name.is_empty()).then(|| name.into()),
                options: MountOptions::default(),
                group: None,
            },
        };
        Capability { access, sharing: Sharing::OneNode, read_only: false }
    }

    fn choose(fs_types: &[&str], default: Option<Content>) -> Option<Content> {
        choose_content(&fs_types.iter().copied().map(capability).collect::<Vec<_>>(), default).ok()
    }

    #[test]
    fn the_request_outranks_the_class_which_outranks_ext4() {
        assert_eq!(choose(&["", "XFS"], Some(Content::Btrfs)), Some(Content::Xfs));
        assert_eq!(choose(&[""], Some(Content::Btrfs)), Some(Content::Btrfs));
        assert_eq!(choose(&[""], None), Some(Content::Ext4));
        assert_eq!(choose(&["block"], Some(Content::Xfs)), Some(Content::Block));
    }

    #[test]
    fn capabilities_that_disagree_are_refused() {
        for fs_types in [["xfs", "ext4"], ["block", ""], ["", "block"], ["ntfs", ""]] {
            assert_eq!(choose(&fs_types, None), None, "{fs_types:?}");
        }
    }
}
