//! The format mark: the only thing that permits zeroing or formatting a volume.
//!
//! The mark is a file on the node and not a field of the record, because restoring etcd would bring a spent mark back.
//! Restoring the state directory can do the same, so the storage's own label has a veto.

use serde::{Deserialize, Serialize};

use crate::{
    host::document::Document,
    model::{error::ModelError, id::VolumeId, size::Bytes},
    node::error::NodeError,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MarkState {
    /// The volume is being zeroed or copied into. That work may be redone, and the volume may not be used.
    Filling,
    /// The volume is empty, and may be formatted unless it turns out to hold something.
    Blank,
    /// mkfs has started and nobody has seen its result, so mkfs may run again.
    Formatting,
    /// The volume may hold data. Cistern never writes to it again, unless its owner makes it a mirror.
    Closed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub state: MarkState,
    /// The mark counts only for storage whose label has the same nonce.
    pub nonce: String,
    /// The size of device that the filesystem was last made or grown to fill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fitted: Option<Bytes>,
    /// The volume has been staged, whatever a record from a restored etcd may say.
    pub staged: bool,
    /// The storage's label also says that the volume has been used.
    #[serde(default)]
    pub stamped: bool,
    /// The mode that the new filesystem's root has yet to be given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_mode: Option<u32>,
    /// The time of the latest permission to overwrite the volume that has been used. Neither that permission nor an
    /// earlier one reopens the volume again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reopened_at: Option<i64>,
}

impl Mark {
    pub fn new(state: MarkState, nonce: String) -> Self {
        Self { state, nonce, fitted: None, staged: false, stamped: false, root_mode: None, reopened_at: None }
    }
}

impl Document for Mark {
    const VERSION: u32 = 1;
}

/// The refusal to write to storage that has no mark.
pub fn mark_lost(id: &VolumeId) -> NodeError {
    ModelError::not_ours(format!("volume {id}"), "its format mark is lost, so it may hold data").into()
}
