//! The command line, and the wiring of each role.

mod args;
mod lifetime;
mod roles;
mod setup;

use std::io::Write;

use anyhow::Result;
use args::Command;
use clap::Parser;

pub fn run() -> Result<()> {
    match Command::parse() {
        Command::Standalone(args) => lifetime::run(|tasks| roles::standalone(args, tasks)),
        Command::Controller(args) => lifetime::run(|tasks| roles::controller(args, tasks)),
        Command::Node(args) => lifetime::run(|tasks| roles::node(args, tasks)),
        Command::Hold { note } => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let outcome = runtime.block_on(crate::host::hold::run_holder(&note));
            // After a timeout a thread is still reading standard input.
            runtime.shutdown_background();
            Ok(outcome?)
        }
        Command::Crds => {
            let yaml = serde_saphyr::to_string_multiple(&crate::store::crds::all()?)?;
            Ok(std::io::stdout().write_all(yaml.as_bytes())?)
        }
    }
}
