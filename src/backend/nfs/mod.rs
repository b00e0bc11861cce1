//! Volumes that are directories on an NFS export.

pub mod directory;
mod exports;
mod original;

pub use exports::Exports;
pub use original::Original;
