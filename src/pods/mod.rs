//! The programs that run in pods of their own: a share's NFS server, a shared volume's sync, and the webhook.
//!
//! None of them writes a volume's record. Only the webhook has credentials for the API server.

mod error;
pub mod share_server;
pub mod sync;
pub mod webhook;
