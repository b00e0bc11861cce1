//! What a pool says about itself and about the volumes in it.

use crate::model::{
    id::VolumeId,
    label::Label,
    node::{Fullness, Space},
    size::Bytes,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolStatus {
    /// Identifies the storage, and differs for other storage at the same path or under the same name.
    pub identity: String,
    pub space: Space,
    /// How much more has been promised than the pool may promise.
    pub deficit: Bytes,
    /// The space that deleted volumes hold until they have been wiped.
    pub wiping: Bytes,
    /// The most that `space` can gain when those wipes end.
    pub gain_from_wipes: Bytes,
    /// How many more volumes the pool has room to describe, if that has a limit.
    pub slots: Option<u64>,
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pressure {
    #[default]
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
    /// In a sparse pool, about how much of the size has been written, which is what a snapshot can come to hold.
    pub occupied: Option<Bytes>,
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

/// What a pool or an export holds.
#[derive(Default)]
pub struct Inventory {
    pub volumes: Vec<LabelledVolume>,
    pub bad_labels: Vec<BadLabel>,
}

/// Storage that has the name of a volume, and no label that can be read.
pub struct BadLabel {
    /// `None` on an export, where only the label says which volume it is for.
    pub volume: Option<VolumeId>,
    pub size: Option<Bytes>,
    /// Names the file or the LV, and says what is wrong with it.
    pub problem: String,
    /// False if the label may be a newer Cistern's, or the storage someone else's. Neither is ever changed.
    pub is_damaged: bool,
}

/// What `cistern doctor` says about a pool that can be used.
pub struct Examination {
    pub summary: String,
    /// What could be better and cannot be changed in place, each with the way out.
    pub flaws: Vec<(String, String)>,
}

impl From<String> for Examination {
    fn from(summary: String) -> Self {
        Self { summary, flaws: Vec::new() }
    }
}
