//! The command line, and the wiring of each role.

mod args;
mod console;
mod lifetime;
mod migrate;
mod orphans;
mod recover;
mod relocate;
mod retire;
mod roles;
mod setup;
mod sync;

use std::io::Write;

use anyhow::Result;
use args::{Command, ServeShareArgs};
use clap::Parser;

use crate::share::Ganesha;

pub fn run() -> Result<()> {
    match Command::parse() {
        Command::Standalone(args) => lifetime::run(|tasks| roles::standalone(args, tasks)),
        Command::Controller(args) => lifetime::run(|tasks| roles::controller(args, tasks)),
        Command::Node(args) => lifetime::run(|tasks| roles::node(args, tasks)),
        Command::Webhook(args) => lifetime::run_until_signal(async |tasks| roles::webhook(args, tasks).await),
        Command::ServeShare(ServeShareArgs { name, volume, clients, adopt, mode, policy, snapshots }) => {
            lifetime::run_until_signal(async |_| {
                Ok(Ganesha { name, volume, clients, adopt, mode, policy, snapshots }.run().await?)
            })
        }
        Command::Follow { sync, interval } => lifetime::run_until_signal(async |_| sync::follow(sync, interval).await),
        Command::Import(args) => run_once(migrate::import(args)),
        Command::Adopt(args) => run_once(migrate::adopt(args)),
        Command::Move(args) => run_once(Box::pin(relocate::move_claim(args))),
        Command::Drain(args) => run_once(Box::pin(relocate::drain(args))),
        Command::Orphans(args) => run_once(orphans::run(args)),
        Command::Recover(args) => run_once(recover::run(args)),
        Command::RetireNode(args) => run_once(retire::run(args)),
        Command::Sync(args) => run_once(sync::run(args)),
        Command::Hold { note } => run_once(async { Ok(crate::host::hold::run_holder(&note).await?) }),
        Command::Crds => {
            let records = serde_saphyr::to_string_multiple(&crate::store::crds::all()?)?;
            let yaml = format!("{records}---\n{}", serde_saphyr::to_string_multiple(&crate::share::definitions()?)?);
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
