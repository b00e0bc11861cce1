//! Reads a git repository for a sync, with its submodules and LFS files.
//!
//! git itself follows nothing that a repository names. Each submodule and LFS server gets a connection of its own,
//! under the rules for the source's own address.

pub mod cache;
pub mod lfs;
pub mod repository;
pub mod submodules;
mod transport;
