//! Turns another driver's PersistentVolume into one of Cistern's, in place. Until the storage has been taken over, the old
//! PersistentVolume can be put back.

pub mod layout;
mod objects;
pub mod plan;
pub mod steps;
mod storage;
