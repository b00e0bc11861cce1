//! What an agent finds when it compares its storage with the records.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{id::VolumeId, orphan::OrphanStorage};

/// The time between two sweeps.
pub fn sweep_interval(grace: Duration) -> Duration {
    grace / 4
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SweepReport {
    /// The orphans: storage that has this installation's label and no record.
    #[serde(rename = "strays")]
    pub orphans: Vec<OrphanStorage>,
    /// How many further orphans did not fit in this report.
    #[schemars(with = "i64")]
    pub unlisted: usize,
    /// Pools and exports that could not be read, and removals that were rejected.
    pub problems: Vec<String>,
    /// The token of the last administrator's request that the agent carried out.
    #[serde(rename = "errand")]
    pub request: String,
    /// The orphans that the last request removed.
    pub removed: Vec<VolumeId>,
    /// The volumes whose format marks the last request closed.
    pub closed: Vec<VolumeId>,
    /// The volumes whose data is out of reach, and why, in the pool that the last request examined.
    pub lost: BTreeMap<String, String>,
    /// The pools that have the LV which the last request looked for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub located: Vec<String>,
}

impl SweepReport {
    /// Keeps a report well within what etcd stores in one object.
    pub const MAX_ORPHANS: usize = 500;

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
