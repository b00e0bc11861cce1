//! What an administrator's command asks of an agent. The request travels in an annotation, and the answer in the
//! agent's report.

use serde::{Deserialize, Serialize};

use super::{id::VolumeId, nfs::Export};

/// Asks an agent to sweep now, and to do these things first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct AgentRequest {
    pub token: String,
    /// In Unix seconds. An agent that comes back after this time ignores the request.
    pub expires_at: i64,
    /// Exports to search, besides those that the agent has used.
    pub exports: Vec<Export>,
    /// Orphans to remove, whatever they hold, unless their labels name another cluster.
    pub remove: Vec<VolumeId>,
    /// Orphans to remove, whichever cluster they belong to. A 0.1.0 agent ignores a request with this field.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remove_foreign: Vec<VolumeId>,
    /// Volumes whose format marks to close. They may have been used elsewhere, so no mark may permit overwriting them.
    pub close: Vec<VolumeId>,
    /// The pool whose lost volumes to list.
    pub examine_pool: Option<String>,
    /// The name of an LV that is not Cistern's, to look for in every pool.
    pub locate: Option<String>,
}

impl AgentRequest {
    /// The annotation on the node's `NodePools` that carries a request. The digit is the format's version.
    pub const ANNOTATION: &str = "cistern.dev/errand1";
}
