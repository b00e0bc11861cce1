//! HEADER

pub mod api;
pub mod claim_index;
pub mod claims;
pub mod crds;
pub mod error;
pub mod events;
pub mod informer;
pub mod lease;
pub mod object;
pub mod orphans;
pub mod owners;
pub mod pods;
pub mod shared_volume;
