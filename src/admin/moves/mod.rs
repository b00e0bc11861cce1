//! `cistern move` and `cistern drain`: moves claims' volumes to another node or pool. Runs in the command's process,
//! while the nodes' agents copy the data.
//!
//! The copy is a volume of its own, which takes the source's place when the PersistentVolume is replaced. Every step
//! can be repeated, each claim's journal says which is next, and the last whole volume is never deleted.

pub mod abort;
mod companions;
pub mod destination;
pub mod drain;
mod ending;
mod fence;
mod journal;
pub mod legs;
pub mod mover;
pub mod passes;
pub mod plan;
