//! Thick and thin pools in an LVM volume group. A volume is an LV named by its id and labelled by its tags.

mod disks;
pub mod executor;
pub mod group;
pub mod host_config;
pub mod preflight;
mod report;
mod shell;
mod snapshot_copy;
mod tags;
pub mod thick;
pub mod thin;
pub mod thin_metadata;
mod thin_upkeep;
pub mod thin_watch;
pub mod unmanaged;
mod vg_create;
