//! What an administrator's commands do: list, explain, find orphans, recover, retire, import and restore. They plan
//! adoptions and failovers, which the controller carries out.
//!
//! Runs in the command's process, often on a laptop, and so reaches no Linux-only code and touches no storage itself:
//! it writes to the API server, and the nodes' agents act. Nothing here prints or asks; `cli` does.

pub mod adopt;
pub mod agents;
pub mod backups;
pub mod definitions;
mod error;
pub mod explain;
pub mod failover;
pub mod import;
pub mod orphans;
pub mod passphrases;
pub mod recover;
pub mod restore;
pub mod retire;
pub mod tenant_view;
