//! Brings volumes into the cluster (after a loss, from bare storage, or from another driver) and moves them within it.

pub mod adopt;
pub mod agents;
mod binding;
pub mod definitions;
mod error;
pub mod explain;
pub mod import;
pub mod inventory;
pub mod moves;
mod peer;
mod persistent_volume;
pub mod recover;
pub mod rows;
pub mod shared_volumes;
mod wait;
pub mod workload;
