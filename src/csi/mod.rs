//! The gRPC edge: the only code that sees CSI's types, and the only place where errors become codes.

mod controller;
mod group;
mod identity;
mod metadata;
mod node;
mod page;
mod registration;
mod reply;
mod request;
mod server;

pub use registration::register_with_kubelet;
pub use server::{Socket, serve};

#[allow(clippy::all, clippy::pedantic, dead_code)]
mod wire {
    tonic::include_proto!("csi.v1");

    pub mod registration {
        tonic::include_proto!("pluginregistration");
    }
}
