//! `cistern failover`: gives up the writes that only a lost node has, so that its volumes go on from older copies.

pub mod mirrors;
pub mod replicas;
