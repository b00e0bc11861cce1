//! Synchronous replicas on a node: serving its legs, and being a volume's primary. `docs/replication.md` has the protocol.
//!
//! The guard answers a held gate at once, and takes no lock. All else runs under the volume's lock, in the keeper or in
//! a staging.

mod firewall;
pub mod guard;
pub mod host;
pub mod keeper;
mod layout;
pub mod leg_server;
mod notes;
pub mod primary;
pub mod records;
mod resync;
