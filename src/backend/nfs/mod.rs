//! Volumes that are directories on an NFS export.

pub mod directory;
mod exports;

pub use exports::Exports;
