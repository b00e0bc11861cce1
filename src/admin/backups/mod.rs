//! `cistern backups`: lists, forgets and prunes backups. The command talks to the buckets itself, so it needs no record,
//! and with a config file no cluster.

pub mod forget;
pub mod listing;
pub mod targets;
