//! Cistern, a CSI driver for node-local LVM volumes and NFS. `docs/architecture.md` is the map.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod backend;
mod cli;
mod cluster;
mod csi;
mod host;
mod metrics;
mod migrate;
mod mirror;
mod model;
mod node;
mod provision;
mod share;
mod store;
mod sync;
mod transfer;
mod work;

use std::process::ExitCode;

fn main() -> ExitCode {
    match cli::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
