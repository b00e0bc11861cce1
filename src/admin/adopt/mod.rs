//! `cistern adopt`: turns another driver's PersistentVolume into one of Cistern's, in place. Runs in the command's
//! process.
//!
//! Every step can be repeated, and the journal says which is next. Until the storage has been taken over, the old
//! PersistentVolume can be put back.

mod journal;
mod layout;
mod objects;
pub mod plan;
pub mod steps;
mod storage;
