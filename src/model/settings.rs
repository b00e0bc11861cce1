//! What a claim or its class has decided about a volume, besides its size and its place.

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    capability::Content,
    encryption::Encryption,
    error::{ModelError, Result},
    size::Bytes,
};

/// The keys that are both a class parameter and a claim annotation. The class gives the default.
pub const SETTING_KEYS: &[&str] = &[
    "blockSize",
    "unixPermissions",
    "exportPolicy",
    "snapshotPolicy",
    "snapshotReserve",
    "snapshotDirectory",
    "splitOnClone",
    "encrypted",
    "growAt",
    "growLimit",
];

/// What the claim and its class chose for the volume. Only its policies change: the export policy, the snapshot
/// policy and growth.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a choice of its own, and a field of the stored format")]
pub struct Settings {
    /// True if the claim had annotations or the volume was imported, so that the volume can differ from what its class
    /// and its PersistentVolume say.
    #[serde(skip_serializing_if = "Not::not")]
    pub individual: bool,
    /// The filesystem's block size, in bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub block_size: Option<u16>,
    /// The permission bits of the filesystem's root, shown in decimal.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub root_mode: Option<u32>,
    /// The name of the export policy that limits the clients of a share.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub export_policy: Option<String>,
    /// The name of the policy that schedules snapshots of the volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_policy: Option<String>,
    /// The space reserved for snapshots, as a percentage of the volume and the reserve together.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub snapshot_reserve: Option<u8>,
    /// How full the filesystem may get before its claim is grown, in percent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub grow_at: Option<u8>,
    /// The size in bytes past which the claim is not grown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grow_limit: Option<Bytes>,
    /// The class's options for mkfs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mkfs_options: Option<String>,
    /// True if the share's server shows its snapshots in `.snapshot`.
    #[serde(skip_serializing_if = "Not::not")]
    pub snapshot_directory: bool,
    /// True if this copy shares no blocks with its source.
    #[serde(skip_serializing_if = "Not::not")]
    pub split: bool,
    /// True if this NFS copy may hold files from different times, should its source never stop changing.
    #[serde(skip_serializing_if = "Not::not")]
    pub allow_inconsistent: bool,
    /// True if the class does not allow `shareToNamespace`.
    #[serde(skip_serializing_if = "Not::not")]
    pub private: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encryption: Option<Box<Encryption>>,
}

impl Settings {
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_encrypted(&self) -> bool {
        self.encryption.is_some()
    }

    /// Takes on the policies of a volume whose place this one takes.
    pub fn inherit_policies(&mut self, other: &Self) {
        self.export_policy.clone_from(&other.export_policy);
        self.snapshot_policy.clone_from(&other.snapshot_policy);
        (self.grow_at, self.grow_limit) = (other.grow_at, other.grow_limit);
    }

    /// What the storage has in front of the bytes that pods see.
    pub fn header_size(&self) -> Bytes {
        self.encryption.as_ref().map_or(Bytes(0), |encryption| encryption.header_size)
    }

    /// Takes on the header of the `source` of a copy. Fails unless both are encrypted or neither is, since a copy has
    /// its source's very bytes.
    pub fn inherit_header(&mut self, source: &Self) -> Result<()> {
        let problem = match (&mut self.encryption, &source.encryption) {
            (None, None) => return Ok(()),
            (Some(own), Some(theirs)) => {
                (own.header_size, own.imported) = (theirs.header_size, theirs.imported);
                return Ok(());
            }
            (Some(_), None) => "the source is not encrypted, so neither can its copy be; copy its files instead",
            (None, Some(_)) => {
                "the source is encrypted, and so must its copy be; use an encrypted class, or annotate the claim with \
                 cistern.dev/encrypted: \"true\""
            }
        };
        Err(ModelError::invalid("encrypted", problem))
    }

    /// Whether its reserve may have come from an annotation, and not from its class.
    pub fn may_have_own_reserve(&self) -> bool {
        self.individual && self.snapshot_reserve.is_some()
    }

    /// The space that is reserved for the snapshots of a volume of `size`.
    pub fn reserve_for(&self, size: Bytes) -> Bytes {
        let percent = f64::from(self.snapshot_reserve.unwrap_or_default());
        size.times(percent / (100.0 - percent))
    }
}

/// The existing LV or directory that the volume was imported from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    /// The original name of the LV, or the path of the directory.
    pub name: String,
    /// If false, Cistern only mounts the storage, and never changes or removes it.
    pub managed: bool,
    /// The filesystem that the storage must have. If absent, any will do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<Content>,
}
