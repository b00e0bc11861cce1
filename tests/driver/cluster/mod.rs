//! What needs a real API server.

mod guard;
mod node_loss;
mod orphans;
mod records;
mod recovery;
