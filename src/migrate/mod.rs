//! Brings volumes into the cluster (after a loss, from bare storage, or from another driver) and moves them within it.

mod adopt;
mod binding;
mod definitions;
mod import;
mod peer;
mod persistent_volume;
mod recover;
mod relocate;
mod wait;
mod workload;

pub use adopt::{Adopter, Plan as AdoptionPlan};
pub use definitions::{damaged_definitions, restore_definition};
pub use import::ImportAsClaim;
pub use recover::Recovery;
pub use relocate::{Destination, Mover, Party, Watcher};
