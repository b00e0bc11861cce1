//! Drives the real binary over gRPC, as root. `docs/testing.md` says where each part runs:
//! modules named `guest` need LVM or NFS, and `cluster` needs an API server.

mod cluster;
mod contract;
mod copying;
mod formatting;
mod lvm;
mod nfs;
mod process;
mod requests;
mod support;
mod upkeep;
