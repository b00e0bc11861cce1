//! Backups of NFS volumes. The volume's directory is `/files`, with its owners, modes, times, extended attributes and
//! hard links, as restic itself would store it.

mod node;
pub mod restore;
pub mod save;
