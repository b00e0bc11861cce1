//! Where a volume or snapshot lives: its node, and its pool or export.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{capability::Content, id::Kind, nfs::NfsDirectory, size::Bytes};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    /// The node whose agent looks after the storage.
    pub node: String,
    pub storage: Storage,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Storage {
    Local {
        /// Absent for the node's default pool.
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

    /// The facts about mounting it that never change, for the PersistentVolume's attributes.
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Tells the pool from another that has since been given its name or its path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_identity: Option<String>,
    pub size: Bytes,
}
