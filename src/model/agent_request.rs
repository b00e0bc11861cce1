//! What an administrator's command asks of an agent. The request travels in an annotation, and the answer in the agent's report.

use serde::{Deserialize, Serialize};

use super::{id::VolumeId, nfs::Export};

/// Asks an agent to sweep now, and to do these things first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct AgentRequest {
    pub token: String,
    /// In seconds since 1970. An agent that returns later must not act on an old wish.
    pub expires_at: i64,
    /// To be searched, besides those that the agent has used.
    pub exports: Vec<Export>,
    /// Orphans to remove, whatever they hold, unless their labels name another cluster.
    pub remove: Vec<VolumeId>,
    /// Orphans to remove, whichever cluster they belong to. An agent that reports no owners cannot read this field.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remove_foreign: Vec<VolumeId>,
    /// Volumes that may have been used elsewhere, so that no mark on this node may permit overwriting them.
    pub close: Vec<VolumeId>,
    /// The pool whose lost volumes to list.
    pub examine_pool: Option<String>,
    /// The name of an LV that is not Cistern's, to look for in every pool.
    pub locate: Option<String>,
}

impl AgentRequest {
    /// On the node's `NodePools`. The digit is the version of the format.
    pub const ANNOTATION: &str = "cistern.dev/errand1";
}
