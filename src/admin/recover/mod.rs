//! `cistern recover`: rebuilds records and PersistentVolumes from the labels on storage. Runs in the command's process,
//! while the nodes' agents search their storage.
//!
//! No storage is destroyed. A run that is cut short can be repeated, since each volume's record is written last.

mod apply;
mod binding;
mod legs;
mod plan;
pub mod restored_records;
mod step;
mod verdict;

use self::{
    apply::{carry_out, close_marks},
    plan::plan_recovery,
    step::Step,
};
use super::{
    agents::{Agents, Search},
    error::{AdminError, Result},
};
use crate::{model::sweep::SweepReport, store::Store};

pub struct Options {
    /// The UIDs of clusters that an administrator has declared gone.
    pub from_clusters: Vec<String>,
    pub dry_run: bool,
}

pub struct Summary {
    pub recovered: usize,
    /// What was found and cannot be recovered, with the reason.
    pub left: Vec<String>,
    /// The last search, which says whose storage could not be seen.
    pub search: Search,
}

/// Recovers all that the agents can find, and passes each step to `show` once it is done.
pub async fn recover<E: From<AdminError>>(
    agents: &Agents,
    store: &dyn Store,
    Options { from_clusters, dry_run }: Options,
    mut show: impl FnMut(&Step) -> Result<(), E>,
) -> Result<Summary, E> {
    let mut recovered = 0;
    // An agent lists only so many orphans at once, so it can take several rounds to see them all.
    loop {
        let search = agents.search().await?;
        let plan = plan_recovery(agents, store, &from_clusters, &search).await?;
        if !dry_run {
            close_marks(agents, &plan).await?;
        }
        for step in &plan.steps {
            if !dry_run {
                carry_out(&agents.client, store, step).await?;
            }
            show(step)?;
        }
        recovered += plan.steps.len();
        let is_all = search.reports.values().all(|report| report.sweep.orphans.len() < SweepReport::MAX_ORPHANS);
        if dry_run || plan.steps.is_empty() || is_all {
            if !dry_run {
                agents.look_again(&search, &plan.ids()).await?;
            }
            return Ok(Summary { recovered, left: plan.left, search });
        }
    }
}
