//! Moves claims' volumes to another node or pool. The nodes' agents copy the data.
//!
//! The copy is a volume of its own, which takes the source's place when the PersistentVolume is replaced. Each claim has a
//! `Move`, and the last whole volume is never deleted.

pub mod abort;
mod companions;
pub mod contents;
pub mod destination;
mod ending;
mod fence;
pub mod legs;
mod mover;
mod passes;
pub mod plan;
pub(super) mod run;
pub mod volume_move;
