//! What the commands that hand work to the controller have in common: they only watch, and can be left at any time.

use std::time::Duration;

use anyhow::Result;

use super::{console, progress::ProgressDisplay};
use crate::{
    controller::operations::{follow::follow, journal::Journal},
    kube::crds::operations::{Operation, Phase},
};

/// Shows the operations' progress, and prints their outcomes. Fails unless all end as `wanted`.
pub async fn watch<'a, K: Operation>(
    journals: impl IntoIterator<Item = &'a Journal<K>>,
    wanted: Phase,
    patience: Duration,
) -> Result<()> {
    eprintln!("The controller does the work, and goes on if this command is left; see {}.", K::how_to_list());
    follow(journals, wanted, patience, &ProgressDisplay::new()?).await?.into_iter().try_for_each(console::say)
}

pub fn show_pods(pods: &[String]) -> Result<()> {
    if pods.is_empty() { Ok(()) } else { console::say(format_args!("These pods must restart: {}", pods.join(", "))) }
}
