//! Thick and thin pools in an LVM volume group. A volume is an LV, named by its id and labelled by its tags.
//!
//! Runs in the node agent. An LV is changed only if it has this installation's tag or is being imported, and a disk
//! that carries a signature is never added to a group.

mod disks;
pub mod executor;
mod filter;
pub mod group;
pub mod host_config;
mod inventory;
mod leg_metadata;
mod metadata_area;
pub mod preflight;
mod report;
mod report_cache;
mod shell;
mod snapshot_copy;
mod tags;
pub mod thick;
pub mod thin;
mod thin_activity;
pub mod thin_metadata;
mod thin_snapshots;
mod thin_upkeep;
mod thin_watch;
pub mod unmanaged;
mod vg_create;
pub mod wipe;
