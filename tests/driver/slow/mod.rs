//! The long proofs: crash points, Kubernetes' own controllers, and the soak.

mod backups;
mod controllers;
mod crashes;
mod explain;
mod reverts;
mod schedules;
mod service;
mod shares;
mod snapshotter;
mod soak;
mod tenants;
