//! The command line of every Cistern process: flags, wiring, signals, and what commands print and ask.
//!
//! A command's file is named after it, and leaves the work to `admin`, `node` or `pods`.

mod adopt;
mod args;
mod backups;
mod cluster;
mod config_file;
mod console;
mod doctor;
mod drain;
mod explain;
mod failover;
mod findings;
mod host_name;
mod import;
mod lifetime;
mod list;
mod move_claim;
mod operation;
mod orphans;
mod plugin;
mod progress;
mod recover;
mod reload;
mod restore;
mod retire_node;
mod revert;
mod roles;
mod state_dir;
mod sync;
mod table;
mod top;

use std::io::Write;

use anyhow::Result;

use self::args::{Cli, Command, roles::ServeShareArgs};
use crate::{
    inventory::rows::Listing,
    pods::share_server::{self, options::ServerOptions},
};

pub fn run() -> Result<()> {
    let Some(Cli { command, cluster }) = plugin::parse()? else { return Ok(()) };
    let cluster = &cluster;
    match command {
        Command::Pools(args) => run_once(list::pools(cluster, args)),
        Command::Volumes(args) => run_once(list::volumes(cluster, args, Listing::Volumes)),
        Command::Snapshots(args) => run_once(list::volumes(cluster, args, Listing::Snapshots)),
        Command::Shares(args) => run_once(list::volumes(cluster, args, Listing::Shares)),
        Command::Top(args) => run_once(top::run(cluster, args)),
        Command::Backups(args) => run_once(backups::run(cluster, args)),
        Command::Restore(args) => run_once(Box::pin(restore::run(cluster, args))),
        Command::Passphrases(args) => run_once(list::passphrases(cluster, args)),
        Command::Explain { name } => run_once(Box::pin(explain::run(cluster, &name))),
        Command::Disks(args) => run_once(list::disks(args)),
        Command::Doctor(args) => run_once(Box::pin(doctor::run(cluster, args))),
        Command::Completion { shell } => plugin::print_completion(shell),
        Command::Standalone(args) => {
            lifetime::run(args.common.log_format, |tasks| roles::standalone::start(args, tasks))
        }
        Command::Controller(args) => {
            lifetime::run(args.common.log_format, |tasks| roles::controller::start(cluster, args, tasks))
        }
        Command::Node(args) => lifetime::run(args.common.log_format, |tasks| roles::node::start(cluster, args, tasks)),
        Command::Webhook(args) => {
            lifetime::run_until_signal(async |tasks| roles::webhook::run(cluster, args, tasks).await)
        }
        Command::ServeShare(ServeShareArgs { name, volume, clients, adopt, mode, policy, snapshots }) => {
            lifetime::run_until_signal(async |_| {
                Ok(share_server::serve(ServerOptions { name, volume, clients, adopt, mode, policy, snapshots }).await?)
            })
        }
        Command::Follow { sync, interval } => lifetime::run_until_signal(async |_| sync::follow(sync, interval).await),
        Command::Import(args) => run_once(import::run(cluster, args)),
        Command::Adopt(args) => run_once(adopt::run(cluster, args)),
        Command::Move(args) => run_once(Box::pin(move_claim::run(cluster, args))),
        Command::Drain(args) => run_once(Box::pin(drain::run(cluster, args))),
        Command::Revert(args) => run_once(Box::pin(revert::run(cluster, args))),
        Command::Failover(args) => run_once(Box::pin(failover::run(cluster, args))),
        Command::Orphans(args) => run_once(orphans::run(cluster, args)),
        Command::Recover(args) => run_once(recover::run(cluster, args)),
        Command::RetireNode(args) => run_once(retire_node::run(cluster, args)),
        Command::Sync(args) => run_once(sync::run(args)),
        Command::Hold { note } => run_once(async { Ok(crate::host::freeze::run_freezer(&note).await?) }),
        Command::Flush => Ok(crate::node::mounter::flush::flush_standard_input()?),
        Command::Crds => {
            let records = serde_saphyr::to_string_multiple(&crate::kube::crds::all()?)?;
            let yaml = format!(
                "{records}---\n{}",
                serde_saphyr::to_string_multiple(&crate::kube::crds::shared_volumes::definitions())?
            );
            Ok(std::io::stdout().write_all(yaml.as_bytes())?)
        }
    }
}

/// Runs a command that ends by itself, on the main thread.
fn run_once(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A thread may still be reading standard input.
    runtime.shutdown_background();
    outcome
}
