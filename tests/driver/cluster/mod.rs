//! What needs a real API server.

mod adoption;
mod allowances;
mod annotation_edits;
mod annotations;
mod copies;
mod explain;
mod grants;
mod growth;
mod guard;
mod identity;
pub mod import;
pub mod mirrors;
mod moves;
mod node_loss;
mod orphans;
mod quotas;
mod records;
mod recovery;
mod restores;
mod top;
mod uninstall;
