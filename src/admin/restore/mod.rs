//! `cistern restore`: makes claims from backups. The command only writes what a person could: a retained
//! VolumeSnapshotContent, a VolumeSnapshot, and a claim with that as its source. The agents do the work, so a run that is
//! cut short harms nothing, and the next goes on waiting.

pub mod choice;
pub mod claim;
mod objects;
mod placement;
pub mod plan;
pub mod restorer;
