//! A commit of a git repository, with its submodules and LFS files. What was fetched last is kept, so that the next
//! sync brings only what has changed.
//!
//! git itself follows nothing that a repository names. Each submodule and LFS server gets a connection of its own,
//! under the rules for the source's own address.

mod lfs;
mod pointer;
mod repository;
mod submodules;

use std::{fs, io, path::PathBuf, sync::Arc};

use self::repository::Repository;
use super::{Job, atomic_writer::Version, builder::Tally};
use crate::{
    host::{
        error::{IoContext, if_exists},
        tree,
    },
    model::source::Git,
    pods::error::Result,
    work::tasks::blocking,
};

/// In the state directory between syncs. During one it is in the work directory, and so goes if that sync fails.
const REPOSITORY: &str = "git";
/// In it: the repositories of the submodules, and a link to each LFS file of the tree.
const MODULES: &str = "modules";
const LFS: &str = "lfs";

/// A commit that has been fetched, and its place in the tree.
struct Checkout {
    repository: Repository,
    commit: String,
    path: PathBuf,
}

pub async fn fetch(source: Git, job: Arc<Job>) -> Result<Version> {
    let repository =
        Repository::open(source.remote.clone(), source.ca_certificate.clone(), REPOSITORY, job.clone()).await?;
    let (reference, commit) = repository.look_up(source.branch.as_deref()).await?;
    if let Some(current) = job.current_at(&commit) {
        return Ok(current);
    }
    let prepared = job.clone();
    blocking(move || take_up(&prepared).doing("take up the repository")).await?;
    repository.initialize(&commit).await?;
    // The branch may have moved on since it was looked up.
    let commit = repository.fetch(&reference).await?;

    let (mut version, mut tally) = (Version::at(commit.clone()), Tally::new(job.limits));
    let (mut checkout, mut waiting) = (Checkout { repository, commit, path: PathBuf::new() }, Vec::new());
    loop {
        tally = checkout.repository.export(&checkout.commit, &checkout.path, tally).await?;
        if source.lfs {
            version.expanded |= lfs::fill_in(&checkout, &source, &mut tally, &job).await?;
        }
        if source.submodules {
            waiting.extend(submodules::list(&checkout, &source).await?);
        }
        let Some(submodule) = waiting.pop() else { break };
        tally.add_entry(&submodule.path).doing("accept a submodule")?;
        checkout = submodule.fetch(&source, &job).await?;
        version.expanded = true;
    }
    let (in_use, kept) = (job.work.entry(REPOSITORY), job.shelf.state.entry(REPOSITORY));
    Ok(tokio::fs::rename(in_use, kept).await.doing("keep the repository").map(|()| version)?)
}

/// Moves the last sync's submodules and LFS files beside the repository. Those still in use are moved back, and the
/// others go with the work directory.
fn take_up(job: &Job) -> io::Result<()> {
    if_exists(fs::rename(job.shelf.state.entry(REPOSITORY), job.work.entry(REPOSITORY)))?;
    let repository = job.work.child_or_create(REPOSITORY, 0o700)?;
    for name in [MODULES, LFS] {
        if_exists(fs::rename(repository.entry(name), job.work.entry(name)))?;
        repository.create_child(name, 0o700)?;
    }
    // The LFS files are the published tree's own, and so have changed if that was written to.
    if job.current.is_none() { tree::remove(&job.work, LFS) } else { Ok(()) }
}

/// Moves an entry of `MODULES` or `LFS` back into the repository, if the last sync had it. Returns its path in the
/// work directory.
fn reuse(job: &Job, kind: &str, name: &str) -> io::Result<String> {
    let path = format!("{REPOSITORY}/{kind}/{name}");
    if_exists(fs::rename(job.work.entry(format!("{kind}/{name}")), job.work.entry(&path))).map(|_| path)
}
