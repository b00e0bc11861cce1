//! What `cistern controller` runs: provisioning, the leak guard, and one module for each reconciler. `standalone` runs
//! only `provision`, `backups`, `helper_cleanup` and `changed_blocks`.
//!
//! Nothing here touches storage: the controller writes records, and agents act on them. Any number of replicas may run.
//! Schedules, mirrors, shares, growth, reports and operations work under the lease; the rest relies on conditional writes.

pub mod annotation_edits;
pub mod backups;
pub mod changed_blocks;
pub mod error;
pub mod grants;
pub mod growth;
pub mod guard;
pub mod helper_cleanup;
pub mod mirrors;
pub mod node_loss;
pub mod operations;
pub mod orphan_report;
pub mod pool_events;
pub mod provision;
pub mod replicas;
pub mod rotation_events;
pub mod schedules;
pub mod shares;
pub mod tenure;
pub mod uninstall;
pub mod velero;
pub mod volume_reports;
pub mod watchdog;
