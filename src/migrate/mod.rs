//! Administrators' work on volumes that exist already.

mod definitions;
mod persistent_volume;
mod recover;

pub use definitions::{damaged_definitions, restore_definitions};
pub use recover::Recovery;
