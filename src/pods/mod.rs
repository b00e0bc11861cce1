//! HEADER

mod error;
pub mod share_server;
pub mod sync;
pub mod webhook;
