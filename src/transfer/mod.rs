//! Brings a volume's bytes from one pool to another, on one node or between two. `docs/transfers.md` describes it.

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

use futures::StreamExt;
