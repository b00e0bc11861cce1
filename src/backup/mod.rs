//! Backups: restic repositories in S3, one for each volume. Agents write and restore them, the controller finds, forgets
//! and prunes them, and so do commands. `docs/backups.md` describes what is in a bucket.
//!
//! Everything here blocks, and must run on threads that may. Only `blocks` and `files` need Linux.

pub mod blocks;
pub mod bucket;
pub mod catalog;
pub mod error;
pub mod files;
mod markers;
pub mod meter;
pub mod reading;
mod restic;
pub mod target;
pub mod upload;
