//! Cistern's custom resources, watches, and helpers for the API server. Used by the controller, the agents, the webhook
//! and the commands.
//!
//! Every call through `api` has a timeout. An object counts as gone only when the API server says so of that very
//! object, and a lost conditional write is always `ApiError::Conflict`.

pub mod allowances;
pub mod api;
pub mod claim_index;
pub mod claims;
pub mod class_secrets;
pub mod classes;
pub mod crds;
pub mod error;
pub mod events;
pub mod finalizers;
pub mod informer;
pub mod lease;
pub mod lease_lock;
pub mod nodes;
pub mod object;
pub mod orphans;
pub mod owners;
pub mod persistent_volume;
pub mod pods;
pub mod quotas;
pub mod retry;
pub mod shared_volume;
pub mod shared_watch;
pub mod snapshots;
pub mod tenure;
pub mod unscheduled_pods;
pub mod velero;
