//! The storage itself: pools of local volumes, directories on NFS exports, device stacks and filesystems.
//!
//! Runs in the node agent, and never calls the API server. Every operation can be repeated after a crash. Only storage
//! with this installation's label is changed, unless it is being imported.

pub mod capacity;
pub mod copy;
pub mod error;
pub mod file;
pub mod filesystem;
mod label_file;
pub mod lvm;
pub mod mount;
pub mod nfs;
pub mod pool;
pub mod pool_status;
pub mod stack;
pub mod throttle;
