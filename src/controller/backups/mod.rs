//! Looks after backups once they are made. Runs in every controller replica, and in `standalone`.

pub mod cleanup;
pub mod pruning;
pub mod retention;
