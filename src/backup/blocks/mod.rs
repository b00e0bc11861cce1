//! Backups of local volumes. Each run of chunks that are not zeros is a file, `/blocks/SPAN/OFFSET`, and the file
//! `/size` has the volume's size. So stock restic and `dd` can put a volume together.

mod layout;
pub mod restore;
pub mod save;
