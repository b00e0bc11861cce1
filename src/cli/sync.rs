//! `cistern sync`.

use anyhow::{Context, Result};

use super::{args::SyncArgs, console, setup};
use crate::{
    model::source::Source,
    sync::{Limits, Outcome, Sync},
};

pub async fn run(SyncArgs { source, target, timeout, max_size, max_entries }: SyncArgs) -> Result<()> {
    let source = setup::read_file(&source, Source::parse)?;
    let sync = Sync { source, target, timeout, limits: Limits { size: max_size, entries: max_entries } };
    let Outcome { revision, changed } = sync.run().await.context("the sync failed")?;
    console::say(format_args!("{} {revision}", if changed { "published" } else { "unchanged" }))
}
