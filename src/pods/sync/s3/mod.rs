//! Reads an S3 bucket for a sync. Blocks.
//!
//! Keys reach the server byte for byte. An object is stored only if it has the ETag and the size that were listed.

pub mod bucket;
pub mod listing;
pub mod objects;
