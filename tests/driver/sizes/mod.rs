//! Real sizes: large disks, many volumes, and copies that take real room and time.

mod burst;
mod file_pools;
mod groups;
mod thin;
mod wipe;
