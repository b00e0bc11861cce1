//! Volumes that are directories on an NFS export.

pub mod directory;
pub mod exports;
pub mod history;
pub mod original;
