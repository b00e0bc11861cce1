//! HTTP and S3 clients, for syncs and for backups. They use no proxy and no credentials but those given, and their
//! callers are blocking threads.

pub mod compression;
pub mod network;
pub mod retry;
pub mod s3;
mod tls;
pub mod transport;
