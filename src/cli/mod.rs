//! The command line, and the wiring of each role.

mod args;
mod console;
mod lifetime;
mod orphans;
mod recover;
mod retire;
mod roles;
mod setup;
mod sync;

use std::io::Write;

use anyhow::Result;
use args::Command;
use clap::Parser;

pub fn run() -> Result<()> {
    match Command::parse() {
        Command::Standalone(args) => lifetime::run(|tasks| roles::standalone(args, tasks)),
        Command::Controller(args) => lifetime::run(|tasks| roles::controller(args, tasks)),
        Command::Node(args) => lifetime::run(|tasks| roles::node(args, tasks)),
        Command::Orphans(args) => run_once(orphans::run(args)),
        Command::Recover(args) => run_once(recover::run(args)),
        Command::RetireNode(args) => run_once(retire::run(args)),
        Command::Sync(args) => run_once(sync::run(args)),
        Command::Hold { note } => run_once(async { Ok(crate::host::hold::run_holder(&note).await?) }),
        Command::Crds => {
            let yaml = serde_saphyr::to_string_multiple(&crate::store::crds::all()?)?;
            Ok(std::io::stdout().write_all(yaml.as_bytes())?)
        }
    }
}

fn run_once(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A thread may still be reading standard input.
    runtime.shutdown_background();
    outcome
}
