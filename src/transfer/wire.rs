//! The messages of `proto/cistern/peer.proto`.

#![allow(clippy::all, clippy::pedantic, dead_code)]

tonic::include_proto!("cistern.peer.v1");
