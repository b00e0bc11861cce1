//! Thick and thin pools in an LVM volume group. A volume is an LV named by its id and labelled by its tags.

mod disks;
pub mod executor;
pub mod group;
mod host_config;
mod report;
mod shell;
mod snapshot_copy;
mod tags;
pub mod thick;
pub mod thin;
pub mod thin_metadata;
mod thin_upkeep;
mod thin_watch;
pub mod unmanaged;
