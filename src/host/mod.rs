//! Linux itself: programs, devices, directories and mounts. Nothing here knows about volumes.
//!
//! Runs in the node agent, and in the share server's and sync's pods. Programs run without a shell, and walks of a
//! tenant's tree follow no symlink. Functions that are not `async` block, so call them through `work::tasks::blocking`.

pub mod attributes;
pub mod cgroup;
pub mod children;
pub mod command;
pub mod copy;
pub mod device;
pub mod device_mapper;
pub mod dir;
pub mod direct;
pub mod discard;
pub mod document;
pub mod error;
pub mod extents;
pub mod freeze;
pub mod interfaces;
pub mod loop_device;
pub mod luks;
pub mod memory_files;
pub mod mount;
pub mod mount_glance;
pub mod mount_table;
pub mod nfs_call;
pub mod nvme;
pub mod ownership;
pub mod pace;
pub mod propagation;
pub mod seccomp;
pub mod shared_blocks;
pub mod stable_pages;
pub mod tree;
pub mod tree_copy;
pub mod udev;
pub mod whole_disk;
pub mod zero;
