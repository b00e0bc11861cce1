//! The agent's part in backups: it uploads snapshots, and finds the backup that a volume is restored from.

pub mod metering;
pub mod source;
mod turns;
pub mod upload;
