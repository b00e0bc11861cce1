//! `cistern sync`, and `cistern follow`, which repeats a sync in a shared volume's pod.

use std::time::Duration;

use anyhow::{Context, Result};

use super::{args::commands::SyncArgs, config_file::read_file, console};
use crate::{
    model::source::Source,
    pods::sync::{Outcome, Sync, limits::Limits},
};

pub async fn run(args: SyncArgs) -> Result<()> {
    let Outcome { revision, changed, warning } = prepare(args)?.run().await.context("the sync failed")?;
    console::warn(warning.as_slice());
    console::say(format_args!("{} {revision}", if changed { "published" } else { "unchanged" }))
}

pub async fn follow(args: SyncArgs, interval: Duration) -> Result<()> {
    Ok(crate::pods::sync::follower::follow(prepare(args)?, interval).await?)
}

fn prepare(SyncArgs { source, target, timeout, max_size, max_entries }: SyncArgs) -> Result<Sync> {
    let source = read_file(&source, Source::parse)?;
    Ok(Sync { source, target, timeout, limits: Limits { size: max_size, entries: max_entries } })
}
