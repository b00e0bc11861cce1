//! restic's repository format, version 2. Nothing here knows of volumes.
//!
//! The writes come in restic's order, so that a repository is sound wherever its writer stops: packs, then the index
//! that lists them, then the snapshot that needs them. Removals come in the reverse order.

mod crypto;
pub mod id;
pub mod index;
mod key_file;
pub mod lock;
pub mod pack;
pub mod prune;
pub mod reader;
pub mod repository;
pub mod snapshot;
pub mod tree;
pub mod writer;
