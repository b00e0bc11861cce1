//! Keeps the repository, its submodules and its LFS files between syncs, so that a sync transfers only what has changed.
//! Blocks.

use std::{fs, io};

use crate::{
    host::{error::if_exists, tree},
    pods::sync::job::Job,
};

/// The bare repository: in the state directory between syncs, and in the work directory during a sync, so that a failed
/// sync discards it.
pub const REPOSITORY: &str = "git";

/// In `REPOSITORY`: the repositories of the submodules.
pub const MODULES: &str = "modules";

/// In `REPOSITORY`: a hard link to each LFS file of the tree.
pub const LFS: &str = "lfs";

/// Moves the last sync's repository into the work directory, and sets its submodules and LFS files aside. `reuse` moves
/// back the ones that are still needed, and the rest are removed with the work directory.
pub fn restore(job: &Job) -> io::Result<()> {
    if_exists(fs::rename(job.writer.state.entry(REPOSITORY), job.work.entry(REPOSITORY)))?;
    let repository = job.work.child_or_create(REPOSITORY, 0o700)?;
    for name in [MODULES, LFS] {
        if_exists(fs::rename(repository.entry(name), job.work.entry(name)))?;
        repository.create_child(name, 0o700)?;
    }
    // The LFS files are hard links into the published tree, so they cannot be trusted unless that tree is intact.
    if job.current.is_none() { tree::remove(&job.work, LFS) } else { Ok(()) }
}

/// Moves an entry of `MODULES` or `LFS` back into the repository, if the last sync had it. Returns its path in the
/// work directory.
pub fn reuse(job: &Job, kind: &str, name: &str) -> io::Result<String> {
    let path = format!("{REPOSITORY}/{kind}/{name}");
    if_exists(fs::rename(job.work.entry(format!("{kind}/{name}")), job.work.entry(&path))).map(|_| path)
}

/// Moves the repository to the state directory, for the next sync.
pub fn save(job: &Job) -> io::Result<()> {
    fs::rename(job.work.entry(REPOSITORY), job.writer.state.entry(REPOSITORY))
}
