//! The devices of a replicated volume. No process is in the path of its I/O:
//!
//! ```text
//! top -> array (md raid1) -> gate -> leg on this node
//!                         -> gate -> NVMe over TCP -> leg on another node
//! ```
//!
//! The kernel is their only record, so a restarted agent finds them as they are. Functions that are not `async` block.

pub mod array;
pub mod bitmap;
pub mod gate;
pub mod leg;
pub mod names;
pub mod removal;
mod superblock;
