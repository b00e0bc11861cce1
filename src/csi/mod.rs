//! The gRPC edge: the only code that sees CSI's types, and the only place where errors become codes.

mod controller;
mod group;
mod identity;
pub mod inventory;
mod metadata;
mod node;
mod page;
pub mod registration;
mod reply;
mod request;
pub mod server;
mod wire;
