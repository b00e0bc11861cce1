//! Administrators' work on volumes that exist already.

mod binding;
mod definitions;
mod persistent_volume;
mod recover;

pub use definitions::{damaged_definitions, restore_definition};
pub use recover::Recovery;
