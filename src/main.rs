//! Cistern, a CSI driver for node-local LVM volumes and NFS. `docs/architecture.md` is the map.

#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admin;
#[cfg(test)]
mod architecture;
mod backup;
mod cli;
mod controller;
mod csi;
#[cfg(test)]
mod formats;
mod host;
mod inventory;
mod kube;
mod metrics;
mod model;
mod node;
mod pods;
mod storage;
mod store;
mod transfer;
mod web;
mod work;

use std::{io, process::ExitCode};

fn main() -> ExitCode {
    match cli::run() {
        Ok(()) => ExitCode::SUCCESS,
        // As for `cistern volumes | head`: silent, with the status that SIGPIPE gives.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::from(141)
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
