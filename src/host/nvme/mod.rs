//! NVMe over TCP, with both ends in the kernel. The functions block.

pub mod initiator;
pub mod target;
