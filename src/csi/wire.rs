//! The messages and services in `proto/`: CSI, kubelet's registration, and Cistern's own inventory.

#![allow(clippy::all, clippy::pedantic, dead_code)]

tonic::include_proto!("csi.v1");

pub mod inventory {
    tonic::include_proto!("cistern.inventory.v1");
}

pub mod registration {
    tonic::include_proto!("pluginregistration");
}
