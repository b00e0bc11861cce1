//! Volumes that are directories on an NFS export.

pub mod copy_source;
pub mod directory;
pub mod exports;
pub mod history;
