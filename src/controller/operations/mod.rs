//! Operations: work that stops pods or replaces a PersistentVolume, and so must not depend on the command that asked for
//! it. Each is a resource, which the controller replica that holds the lease carries out. The commands use the planning
//! here, create the resource and follow its status.
//!
//! Every step can be repeated, and the resource says which is next.

pub mod adoption;
pub mod context;
pub mod drain;
pub mod failover;
pub mod follow;
pub mod journal;
pub mod moves;
pub mod observer;
pub mod persistent_volume;
pub mod revert;
mod runner;
pub mod wait;
pub mod workload;

use std::sync::Arc;

use self::{context::Context, runner::run_each};
use crate::{kube::lease::Leadership, work::tasks::Tasks};

pub fn start(tasks: &Tasks, cx: &Arc<Context>, leadership: &Leadership) {
    run_each(tasks, cx, leadership, |cx, journal| Box::pin(moves::run::run(cx, journal)));
    run_each(tasks, cx, leadership, |cx, journal| Box::pin(drain::run(cx, journal)));
    run_each(tasks, cx, leadership, |cx, journal| Box::pin(adoption::steps::run(cx, journal)));
    run_each(tasks, cx, leadership, |cx, journal| Box::pin(revert::steps::run(cx, journal)));
    run_each(tasks, cx, leadership, |cx, journal| Box::pin(failover::run(cx, journal)));
}
