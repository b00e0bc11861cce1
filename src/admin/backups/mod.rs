//! `cistern backups`: lists, forgets and prunes backups. The command talks to the buckets itself, so it needs no record,
//! and with a config file no cluster.

pub mod forget;
pub mod listing;
pub mod targets;

use std::time::Duration;

/// How long a command tries again when a bucket does not answer, or a repository is busy.
const PATIENCE: Duration = Duration::from_secs(20);
