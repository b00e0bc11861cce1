//! What a claim or its class has decided about a volume, besides its size and its place.

use std::ops::Not;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{capability::Content, size::Bytes};

/// They never change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a choice of its own, and a field of the stored format")]
pub struct Settings {
    /// Its claim had a say, or it was imported, so it can differ from what its class and its PersistentVolume say.
    #[serde(skip_serializing_if = "Not::not")]
    pub individual: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub block_size: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub root_mode: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub export_policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_policy: Option<String>,
    /// The share of the volume and its reserve together that is the reserve, in percent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub snapshot_reserve: Option<u8>,
    /// Its server shows its snapshots in `.snapshot`.
    #[serde(skip_serializing_if = "Not::not")]
    pub snapshot_directory: bool,
    /// As a copy, it shares no blocks with its source.
    #[serde(skip_serializing_if = "Not::not")]
    pub split: bool,
    /// As an NFS copy, it may hold files from different times if its source never holds still.
    #[serde(skip_serializing_if = "Not::not")]
    pub allow_inconsistent: bool,
    /// Its class does not allow `shareToNamespace`.
    #[serde(skip_serializing_if = "Not::not")]
    pub private: bool,
}

impl Settings {
    pub fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// The room that is kept for the snapshots of a volume of that size.
    pub fn reserve_for(&self, size: Bytes) -> Bytes {
        let percent = f64::from(self.snapshot_reserve.unwrap_or_default());
        size.times(percent / (100.0 - percent))
    }
}

/// Storage that was there before Cistern.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    /// Of the LV, or of the directory.
    pub name: String,
    /// If not, Cistern only mounts it.
    pub managed: bool,
    /// The filesystem that it must have. Otherwise it may have any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<Content>,
}
