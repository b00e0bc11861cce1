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

#[allow(clippy::all, clippy::pedantic, dead_code)]
mod wire {
    tonic::include_proto!("csi.v1");

    pub mod inventory {
        tonic::include_proto!("cistern.inventory.v1");
    }

    pub mod registration {
        tonic::include_proto!("pluginregistration");
    }
}
