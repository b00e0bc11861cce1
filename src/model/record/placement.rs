//! Where a volume or snapshot lives: its node, and its pool or export.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{capability::Content, id::Kind, nfs::NfsDirectory, size::Bytes};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    /// The node whose agent manages the storage.
    pub node: String,
    pub storage: Storage,
}

impl Placement {
    /// Equal for records whose work waits in one line: that of one agent, on one pool or export.
    pub fn workplace(&self) -> String {
        match &self.storage {
            Storage::Local { pool, .. } => format!("{} {}", self.node, pool.as_deref().unwrap_or_default()),
            Storage::Nfs(nfs) => format!("{} {}:{}", self.node, nfs.server, nfs.share),
        }
    }
}

/// The kind of storage: a volume in a local pool, or a directory on an NFS export.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Storage {
    Local {
        /// The pool that the class names. Absent for the node's default pool.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pool: Option<String>,
        content: Content,
    },
    Nfs(NfsDirectory),
}

impl Storage {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Local { .. } => Kind::Local,
            Self::Nfs(_) => Kind::Nfs,
        }
    }

    /// `None` for a directory.
    pub fn content(&self) -> Option<Content> {
        if let Self::Local { content, .. } = self { Some(*content) } else { None }
    }

    /// The PersistentVolume's attributes: the facts about mounting the volume that never change.
    pub fn context(&self) -> BTreeMap<String, String> {
        let pairs = match self {
            Self::Local { content: Content::Block, .. } => vec![],
            Self::Local { content, .. } => vec![("fsType", content.to_string())],
            Self::Nfs(nfs) => {
                vec![
                    ("server", nfs.server.to_string()),
                    ("share", nfs.share.to_string()),
                    ("subDir", nfs.sub_dir.to_string()),
                ]
            }
        };
        pairs.into_iter().map(|(key, value)| (key.into(), value)).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Allocation {
    /// The pool that holds the storage. Absent for NFS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Identifies the pool, so that another pool with the same name or path is not mistaken for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_identity: Option<String>,
    /// The size of the storage in bytes, with the header of an encrypted volume.
    pub size: Bytes,
}
