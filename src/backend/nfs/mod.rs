//! Volumes that are directories on an NFS export.

pub mod directory;
mod exports;
mod history;
mod original;

pub use exports::Exports;
pub use history::History;
pub use original::Original;
