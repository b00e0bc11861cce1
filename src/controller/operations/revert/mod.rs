//! Rolls volumes back to snapshots, in place: each keeps its id, its PersistentVolume and its other snapshots.
//!
//! A volume has an intake from the first step to the last, so no pod sees it in between. A snapshot of its present state
//! is taken before anything is overwritten, and the volume goes back to that if the revert cannot finish.

pub mod plan;
pub mod steps;
mod undo;
mod volume;
