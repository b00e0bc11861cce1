//! Backups: their ids, what they say about themselves, and what a record says about their upload.

pub mod description;
pub mod id;
pub mod upload;
