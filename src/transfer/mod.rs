//! Copies a volume's bytes from a block source to a block sink, on one node or between two. See `docs/transfers.md`.
//!
//! Runs in the node agent; the controller uses only the client, to ask for changed blocks. Every piece is checked for
//! its position and checksum before it is written, and nodes talk only over mutual TLS.

pub mod chunks;
pub mod client;
pub mod error;
pub mod peer;
pub mod receive;
pub mod send;
pub mod server;
mod sink;
pub mod source;
#[cfg(test)]
mod tests;
pub mod tls;
pub mod wire;
