//! What needs a real API server.

mod adoption;
mod annotations;
mod grants;
mod guard;
mod import;
mod node_loss;
mod orphans;
mod records;
mod recovery;
