//! The gRPC edge: the only code that sees CSI's types, and the only place where errors become codes.

mod controller;
mod group;
mod identity;
mod inventory;
mod metadata;
mod node;
mod page;
mod registration;
mod reply;
mod request;
mod server;

pub use inventory::inventory_at;
pub use registration::register_with_kubelet;
pub use server::{Services, Socket, serve};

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
