//! Drives the real binary over gRPC, as root. `docs/testing.md` says where each part runs:
//! modules named `guest` need LVM or NFS, `cluster` needs an API server, and `slow` is left out of `make check`.
//! A module `long`, inside `slow` or directly inside `guest`, is left to `make test-long`.
//! A test that makes a mount namespace goes in `alone`: it would keep a copy of the mounts of any test beside it.

mod backups;
mod changes;
mod cluster;
mod contract;
mod copying;
mod costs;
mod damage;
mod device_selector;
mod encryption;
mod formats;
mod formatting;
mod lvm;
mod mounts;
mod nfs;
mod operating;
mod process;
mod requests;
mod sizes;
mod slow;
mod support;
mod udev;
mod upkeep;
