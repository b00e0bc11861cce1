//! What a pool says about itself and about the volumes in it.

use crate::model::{
    label::Label,
    node::{Fullness, Space},
    size::Bytes,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolStatus {
    /// Identifies the storage, and differs for other storage at the same path or under the same name.
    pub identity: String,
    pub space: Space,
    pub fullness: Fullness,
    /// Why the pool takes no new volumes, whatever their size.
    pub problem: Option<String>,
    pub lacks_a_disk: bool,
    pub pressure: Pressure,
    /// Whether a new volume may show an earlier volume's data unless it is zeroed.
    pub has_residue: bool,
    /// The space for temporary snapshots, where that is not part of `space`.
    pub room_beside: Option<Bytes>,
    pub volume: Option<StoredVolume>,
}

/// How soon pods' writes could fill a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pressure {
    Low,
    /// Fast writers could fill the pool before the next check, so this status must not be reused.
    Rising,
    /// The pool is filling up already, and should also be checked often.
    High,
}

/// A volume's size, and the parts of its label that decide what may be written to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredVolume {
    pub size: Bytes,
    pub nonce: String,
    pub unfinished: bool,
    pub used: bool,
    pub reopened_at: Option<i64>,
}

impl StoredVolume {
    /// Whether the volume holds what pods wrote. A 0.1.0 agent that reopens a volume leaves `used` set.
    pub fn holds_users_data(&self) -> bool {
        self.used && !self.unfinished
    }
}

pub struct LabelledVolume {
    pub label: Label,
    /// `None` if the label has no storage.
    pub size: Option<Bytes>,
}
