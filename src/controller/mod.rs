//! Cistern's dealings with Kubernetes' own objects.

pub mod changed_blocks;
pub mod error;
mod grants;
pub mod guard;
pub mod helper_cleanup;
pub mod mirrors;
pub mod node_loss;
pub mod orphan_report;
pub mod pool_events;
pub mod provision;
pub mod schedules;
pub mod shares;
pub mod tenure;
pub mod uninstall;
pub mod watchdog;
