//! Nodes: their names, their topology, and what their agents report.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
    ops::Not,
    sync::Arc,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{activity::Activity, damage::Damage, id::digest, size::Bytes, sweep::SweepReport};

pub const NODE_KEY: &str = "csi.cistern.dev/node";

/// Topology segments, such as the node and its zone.
pub type Topology = BTreeMap<String, String>;

/// A node's name as a label or topology value, which holds only 63 characters. PVs store the result, so
/// it must never change.
pub fn short_name(node: &str) -> String {
    if node.len() <= 63 {
        return node.into();
    }
    format!("{}-{}", node.chars().take(30).collect::<String>(), digest(&[node]))
}

pub fn node_topology(node: &str) -> Topology {
    Topology::from([(NODE_KEY.into(), short_name(node))])
}

/// Whether a node with `topology` lies within `segment`.
pub fn within(topology: &Topology, segment: &Topology) -> bool {
    segment.iter().all(|(key, value)| topology.get(key) == Some(value))
}

/// Whether a node with `topology` lies within one of the `allowed` segments. Without any, every node is allowed.
pub fn is_allowed(topology: &Topology, allowed: &[Topology]) -> bool {
    allowed.is_empty() || allowed.iter().any(|segment| within(topology, segment))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeView {
    pub name: String,
    /// False if Kubernetes has marked the node as not ready.
    pub up: bool,
    #[serde(skip)]
    pub is_cordoned: bool,
    pub report: Arc<NodeReport>,
}

/// What a node's agent reports about its pools and volumes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    /// The version of the report's format.
    #[schemars(with = "i32")]
    pub format_version: u32,
    /// The node's topology segments, such as its name and its zone.
    pub topology: Topology,
    /// The node's pools of local storage.
    pub pools: Vec<PoolReport>,
    /// The addresses that this node's NFS mounts can come from. Shares admit these addresses.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub addresses: BTreeSet<IpAddr>,
    /// What is wrong with the volumes that are mounted on this node, by volume id.
    #[serde(rename = "ailments", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub conditions: BTreeMap<String, String>,
    #[serde(flatten)]
    pub activity: Activity,
    /// The NFS volumes and shares that are mounted by pods on this node. Their own agents, on other
    /// nodes, cannot see those mounts.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub published: BTreeSet<String>,
    /// Where this agent serves transfers to other nodes. Absent if it serves none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<Peer>,
    /// What the latest sweep for orphans found.
    #[serde(default, skip_serializing_if = "SweepReport::is_empty")]
    pub sweep: SweepReport,
    /// What is stored on this node or its exports, and is missing or cannot be read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub damage: Vec<Damage>,
}

impl NodeReport {
    pub const FORMAT_VERSION: u32 = 1;

    /// Reads a stored report. One that is damaged or newer offers no pool and says why, so that it cannot fail a list or
    /// a watch of all reports. Its mounts still count, since they only ever prevent a deletion.
    pub fn from_stored(stored: &Value) -> Self {
        let problem = match (&stored["formatVersion"], Self::deserialize(stored)) {
            (version, _) if *version != Self::FORMAT_VERSION => {
                format!("its format is version {version}; upgrade Cistern to read it")
            }
            (_, Ok(report)) => return report,
            (_, Err(error)) => error.to_string(),
        };
        Self {
            format_version: Self::FORMAT_VERSION,
            published: BTreeSet::deserialize(&stored["published"]).unwrap_or_default(),
            addresses: BTreeSet::deserialize(&stored["addresses"]).unwrap_or_default(),
            damage: vec![Damage::new(None, format_args!("its NodePools is unreadable: {problem}"))],
            ..Self::default()
        }
    }

    /// A line for each damaged thing, which says that it is on `node`.
    pub fn describe_damage(&self, node: &str) -> impl Iterator<Item = String> {
        self.damage.iter().map(move |damage| format!("on node {node}: {}", damage.problem))
    }

    /// The named pool, or else the default one.
    pub fn pool(&self, name: Option<&str>) -> Option<&PoolReport> {
        self.pools.iter().find(|pool| name.map_or(pool.default, |name| pool.is_called(name)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Peer {
    /// The IP address and port that the agent listens on.
    #[schemars(with = "String")]
    pub address: SocketAddr,
    /// The SHA-256 of the agent's certificate, which is new at each start.
    pub fingerprint: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolReport {
    /// The pool's name in the node's config.
    pub name: String,
    /// True for the pool that serves classes which name none.
    pub default: bool,
    /// The name that finds the pool for a class that names a volume group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    /// True for a thin pool, whose metadata says where two snapshots differ.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub tracks_changes: bool,
    /// True if the pool can hold a leg of a replicated volume, and its node can serve one.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub takes_legs: bool,
    #[serde(flatten)]
    pub space: Space,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fullness: Option<Fullness>,
    /// The bytes that deleted volumes hold until they have been wiped. They are not part of `available` yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wiping: Option<Bytes>,
    /// Why the pool takes no new volumes. Absent if the pool is usable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

/// How full the pool is. Whole percentages keep a busy node from reporting often.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fullness {
    /// The pool's size, in bytes.
    pub size: Bytes,
    /// How much of the pool's space is in use, in percent.
    #[schemars(with = "i32")]
    pub data_percent: u8,
    /// How full a thin pool's metadata is, in percent. Absent for other pools.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub metadata_percent: Option<u8>,
}

impl PoolReport {
    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.alias.as_deref() == Some(name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Space {
    /// The size in bytes of the largest volume that can be created now.
    pub available: Bytes,
    /// Every volume's size is a multiple of this many bytes.
    pub unit: Bytes,
}

impl Space {
    pub fn new(available: Bytes, unit: Bytes) -> Self {
        Self { available: available.round_down(unit), unit }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::names::is_plain_name;

    #[test]
    fn long_node_names_get_distinct_valid_short_forms() {
        let name = |last: &str| short_name(&format!("{}{last}", "node.".repeat(20)));
        assert!(is_plain_name(&name("a"), 63));
        assert_ne!(name("a"), name("b"));
        assert_eq!(short_name(&"n".repeat(63)), "n".repeat(63));
    }
}
