//! The gRPC services of the controller, the node and standalone.
//!
//! Only this folder sees CSI's types, and only `reply` turns errors into gRPC codes. Requests are checked before they
//! go further in, and are never logged.

mod controller;
mod group;
mod identity;
mod inventory;
pub mod inventory_client;
mod metadata;
mod node;
mod page;
pub mod registration;
mod reply;
mod request;
pub mod server;
mod wire;
