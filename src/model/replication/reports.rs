//! What the agents and the controller have found about a replicated volume. None of it decides which leg is current.

use std::{net::SocketAddr, ops::Not};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::size::Bytes;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own, and a field of the stored format")]
pub struct LegReport {
    /// True once the leg has its bitmap.
    #[serde(skip_serializing_if = "Not::not")]
    pub prepared: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serving: Option<Serving>,
    /// True from the start of a resync to its end. The leg then holds a mix of old and new data.
    #[serde(skip_serializing_if = "Not::not")]
    pub half_synced: bool,
    /// How often the primary has gone on without the leg since it was last current.
    #[schemars(with = "i32")]
    pub cuts: u32,
    /// The last such time, in Unix seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_at: Option<i64>,
    /// True while its node is not ready.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_down: bool,
    /// Since when it has been out of service, in Unix seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub away_since: Option<i64>,
    /// True if it is to go as soon as enough other legs are current.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_moving: bool,
}

/// A leg's word that it serves this link and no other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Serving {
    pub link: String,
    #[schemars(with = "String")]
    pub address: SocketAddr,
    /// The size of the leg, in bytes.
    pub size: Bytes,
    /// True if the leg's format mark permits a format.
    pub unformatted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ArrayReport {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<Activity>,
    /// How far the activity has come.
    #[schemars(with = "i32")]
    pub percent: u8,
    /// When the last scrub ended, or else when the volume got its replicas, in Unix seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scrubbed_at: Option<i64>,
    /// The bytes in which that scrub found the legs to differ.
    pub differences: Bytes,
    /// A node whose own notes contradict the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disputed_by: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Activity {
    Resync,
    Scrub,
}

impl LegReport {
    const LONGEST_PAUSE_SECONDS: i64 = 60;

    pub fn note_cut(&mut self, now: i64) {
        (self.cuts, self.cut_at) = (self.cuts.saturating_add(1), Some(now));
    }

    /// Whether the primary may try the leg again. Each try that fails holds up the volume's writes for some seconds.
    pub fn has_rested(&self, now: i64) -> bool {
        let pause = 2_i64.saturating_pow(self.cuts).min(Self::LONGEST_PAUSE_SECONDS);
        self.cut_at.is_none_or(|cut_at| !(cut_at..cut_at + pause).contains(&now))
    }
}
