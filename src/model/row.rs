//! A volume or a snapshot, as listings show it. Its fields are the `-o json` interface.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    activity::{Io, Rates},
    id::VolumeId,
    size::Bytes,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeRow {
    pub namespace: Option<String>,
    /// For a snapshot, the claim of its source. For a shared volume, that volume's own name.
    pub claim: Option<String>,
    pub name: String,
    pub id: Option<VolumeId>,
    pub node: Option<String>,
    /// The volume's pool, or its directory on an export.
    pub place: Option<String>,
    pub size: Option<Bytes>,
    #[schemars(with = "Option<i32>")]
    pub used_percent: Option<u8>,
    pub state: String,
    pub problem: Option<String>,
    /// Absent unless the volume is mounted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io: Option<Io<Rates>>,
}
