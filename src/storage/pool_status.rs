//! What a pool says about itself and about the volumes in it.

use crate::model::{
    label::Label,
    node::{Fullness, Space},
    size::Bytes,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolStatus {
    /// Differs for other storage at the same path or under the same name.
    pub identity: String,
    pub space: Space,
    pub fullness: Fullness,
    /// Why the pool takes no new volumes, whatever their size.
    pub problem: Option<String>,
    pub lacks_a_disk: bool,
    pub pressure: Pressure,
    /// Whether a new volume may show something of an earlier one.
    pub has_residue: bool,
    /// The room for temporary snapshots, where that is not part of `space`.
    pub room_beside: Option<Bytes>,
    pub volume: Option<StoredVolume>,
}

/// What pods' writes can do to a pool before the next look at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pressure {
    Low,
    /// Fast writers could fill it, so this status check never stands in for a later one.
    Rising,
    /// It is nearly full already, so it should also be looked at often.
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
    /// Whether it holds what pods wrote. An agent of 0.1.0 that reopens a volume leaves `used` set.
    pub fn holds_users_data(&self) -> bool {
        self.used && !self.unfinished
    }
}

pub struct LabelledVolume {
    pub label: Label,
    /// `None` if there is only the label.
    pub size: Option<Bytes>,
}
