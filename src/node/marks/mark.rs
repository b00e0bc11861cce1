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
    /// Being zeroed or copied into. That may be redone; the volume may not be used.
    Filling,
    /// Empty. It may be formatted, unless it turns out to hold something.
    Blank,
    /// mkfs has started, and nobody has seen its result. It may run again.
    Formatting,
    /// It may hold data. Cistern never writes to it again, unless its owner makes it a mirror.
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
    /// It has been staged, whatever a record that etcd has taken back in time may say.
    pub staged: bool,
    /// The storage's label says so too.
    #[serde(default)]
    pub stamped: bool,
    /// The mode that the new filesystem's root has yet to be given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_mode: Option<u32>,
    /// The latest leave to overwrite it that has been used. Neither that nor an earlier one reopens it again.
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
