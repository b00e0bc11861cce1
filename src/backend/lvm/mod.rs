//! Thick and thin pools in an LVM volume group. A volume is an LV named by its id and labelled by its tags.

mod cut;
mod disks;
mod executor;
mod foreign;
mod group;
mod host_config;
mod report;
mod shell;
mod tags;
mod thick;
mod thin;
mod thin_upkeep;
mod thin_watch;

pub use executor::Lvm;
pub use foreign::Foreigners;
pub use group::VolumeGroup;
pub use thick::ThickPool;
pub use thin::ThinPool;
