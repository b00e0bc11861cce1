//! The storage itself: pools of local volumes, and directories on NFS exports.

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
