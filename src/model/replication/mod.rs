//! Synchronous replicas: a volume that has a copy, called a leg, on each of several nodes.
//!
//! `docs/replication.md` has the protocol, and `tests.rs` checks it in every order of events.

pub mod membership;
pub mod reports;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, ops::Not};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::membership::Membership;
use super::{
    error::{ModelError, Result},
    size::Bytes,
};

/// A parameter of a StorageClass and of a VolumeAttributesClass.
pub const REPLICAS: &str = "replicas";
const MAX_REPLICAS: u8 = 3;
/// While one leg replaces another, a volume has one more than it wants.
pub const MAX_LEGS: usize = MAX_REPLICAS as usize + 1;
/// What a leg's bitmap has room for.
pub const MAX_SIZE: Bytes = Bytes(60 << 40);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Replication {
    /// How many legs the volume is to have.
    #[schemars(with = "i32")]
    pub wanted: u8,
    #[serde(flatten)]
    pub members: Membership,
    /// A node whose pods have lost the volume, and have yet to be replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deposed: Option<String>,
    /// True while a resync or a scrub is due. If no pod has the volume, the node in `spec.node` becomes primary for it.
    #[serde(skip_serializing_if = "Not::not")]
    pub needs_upkeep: bool,
    /// True until the primary has compared the legs.
    #[serde(skip_serializing_if = "Not::not")]
    pub needs_scrub: bool,
    /// True until its PersistentVolume has lost the node affinity from before it had replicas.
    #[serde(skip_serializing_if = "Not::not")]
    pub is_pinned: bool,
    /// From its class. If there are any, a new leg's node must lie within one of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowed_topologies: Vec<BTreeMap<String, String>>,
}

impl Replication {
    /// For a volume that so far is only on `node`.
    pub fn starting_on(node: &str, wanted: u8) -> Self {
        Self { wanted, members: Membership::of([node]), ..Self::default() }
    }

    /// Takes the volume from its primary, whose pods must then be replaced.
    pub fn depose(&mut self) {
        if let Some(primary) = self.members.primary.clone() {
            self.deposed = primary.for_pods.then_some(primary.node).or(self.deposed.take());
            self.members.release();
        }
    }
}

pub fn parse_replicas(text: &str) -> Result<u8> {
    let count = text.trim().parse().ok().filter(|count| (1..=MAX_REPLICAS).contains(count));
    count.ok_or_else(|| ModelError::invalid(REPLICAS, format!("{text:?} is not \"1\", \"2\" or \"3\"")))
}

pub fn check_size(size: Bytes) -> Result<()> {
    if size <= MAX_SIZE { Ok(()) } else { Err(ModelError::SizeOutOfRange { smallest: size, limit: MAX_SIZE }) }
}
