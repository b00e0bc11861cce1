//! Brings volumes into the cluster: after a loss, from bare storage, or from another driver.

mod adopt;
mod binding;
mod definitions;
mod import;
mod peer;
mod persistent_volume;
mod recover;
mod wait;

pub use adopt::{Adopter, Plan as AdoptionPlan};
pub use definitions::{damaged_definitions, restore_definition};
pub use import::ImportAsClaim;
pub use recover::Recovery;
