//! Ids, sizes, parameters, records and reports, and the decisions that need nothing else.
//!
//! Used by every process. Nothing here does I/O or is specific to Linux, so all of it is tested without root.

pub mod activity;
pub mod address;
pub mod agent_request;
mod aliases;
pub mod annotations;
pub mod attributes;
pub mod backup;
pub mod capability;
pub mod choices;
pub mod claim;
pub mod cluster;
pub mod config;
pub mod damage;
pub mod diagnosis;
pub mod encryption;
pub mod error;
pub mod export_policy;
pub mod failure;
pub mod footprint;
pub mod grant;
pub mod handle;
pub mod health;
pub mod id;
pub mod intake;
pub mod label;
pub mod limits;
pub mod mkfs_options;
pub mod mount_key;
pub mod mount_options;
pub mod names;
pub mod nfs;
pub mod node;
pub mod orphan;
pub mod parameters;
pub mod passphrase;
pub mod policies;
pub mod record;
pub mod replication;
pub mod resolve;
pub mod row;
pub mod settings;
pub mod share;
pub mod share_clients;
pub mod share_key;
pub mod size;
pub mod size_range;
pub mod source;
pub mod static_volume;
pub mod sweep;
pub mod sync_report;
pub mod template;

pub const DRIVER_NAME: &str = "csi.cistern.dev";

/// Settings shared by the property tests: few cases, and the same ones on every run.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
