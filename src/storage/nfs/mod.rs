//! Volumes that are directories on an NFS export.
//!
//! Runs in the node agent. Agents on any node may work on one export at once: a label file decides who owns each path,
//! and no path is followed through a symlink.

pub mod copy_source;
pub mod directory;
pub mod exports;
pub mod history;
mod place;
