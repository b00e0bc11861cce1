//! Labels: what is stored with a volume so that it can be recognised, and its record rebuilt, when the record is lost.

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    capability::Content,
    claim::Tenure,
    error::{ModelError, Result},
    id::VolumeId,
    mount_options::MountOptions,
    record::{
        Record,
        identity::Identity,
        placement::{Placement, Storage},
    },
    size::Bytes,
    size_range::SizeRange,
};

/// What is stored with a volume, so that its record can be rebuilt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Label {
    /// The installation of Cistern that owns the storage.
    pub installation: String,
    /// The UID of the cluster that has, or last had, the storage's record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<String>,
    #[serde(flatten)]
    pub identity: Identity,
    pub storage: Storage,
    /// When the storage was created, in Unix seconds.
    pub made_at: i64,
    /// The size in bytes of an NFS volume, whose directory has no size of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<Bytes>,
    #[serde(default, skip_serializing_if = "Tenure::is_plain")]
    pub tenure: Tenure,
    /// True until the storage has been zeroed or copied into. Unlike the format mark, this flag travels
    /// with the disks, and permits no write.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub unfinished: bool,
    /// True once the volume has been staged. Forbids mkfs, overwriting and removal as unused, whatever
    /// a mark or a record says.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub used: bool,
    /// The latest permission to overwrite the volume that had been spent when it was staged, in Unix milliseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reopened_at: Option<i64>,
    /// A random value that ties a local volume to its format mark.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub nonce: String,
}

/// Values to add to a label. A field that is `None` or false leaves the label as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stamp {
    pub cluster: Option<String>,
    pub used: bool,
    pub reopened_at: Option<i64>,
}

impl Label {
    pub fn new(installation: &str, record: &Record, nonce: &str, made_at: i64) -> Self {
        let mut storage = record.placement.storage.clone();
        let mut size = None;
        if let Storage::Nfs(directory) = &mut storage {
            // Other clients of the export may be able to read the label.
            directory.mount_options = MountOptions::default();
            size = Some(record.size());
        }
        Self {
            installation: installation.into(),
            cluster: None,
            identity: record.identity.clone(),
            storage,
            made_at,
            size,
            tenure: Tenure::default(),
            unfinished: false,
            used: false,
            reopened_at: None,
            nonce: nonce.into(),
        }
    }

    /// Stands in for the damaged label of local storage. It claims nothing that would let the storage be removed unasked.
    pub fn stand_in(installation: &str, id: &VolumeId) -> Self {
        let placement =
            Placement { node: String::new(), storage: Storage::Local { pool: None, content: Content::Block } };
        let record = Record::new(Identity::new(id.clone(), &id.to_string()), placement, SizeRange::default());
        Self { used: true, ..Self::new(installation, &record, "", 0) }
    }

    pub fn id(&self) -> &VolumeId {
        &self.identity.volume_id
    }

    pub fn stamped(self, stamp: Stamp) -> Self {
        Self {
            cluster: stamp.cluster.or(self.cluster),
            used: stamp.used || self.used,
            reopened_at: stamp.reopened_at.or(self.reopened_at),
            ..self
        }
    }
}

/// Fails unless the storage is labelled as belonging to the installation `ours`.
pub fn check_owner(what: &str, labelled: Option<&str>, ours: &str) -> Result<()> {
    match labelled {
        Some(installation) if installation == ours => Ok(()),
        Some(other) => Err(ModelError::not_ours(
            what,
            format!("it belongs to installation {other:?}, and --installation is {ours:?}"),
        )),
        None => Err(ModelError::not_ours(what, "it has no label that this Cistern can read")),
    }
}
