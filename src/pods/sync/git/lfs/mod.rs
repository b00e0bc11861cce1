//! Replaces a commit's LFS pointers with their files during a sync, without the `git-lfs` program.
//!
//! A file enters the tree only if it has its pointer's SHA-256 and size.

mod batch;
mod discovery;
mod file;
mod pointer;

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use self::{
    file::{LfsFile, failure},
    pointer::Pointer,
};
use super::{cache, repository::Checkout};
use crate::{
    host::{dir::shared_path_of, error::IoContext},
    model::source::git::Git,
    pods::{
        error::Result,
        sync::{builder::directory_at, job::Job, limits::Tally, web::Client},
    },
    work::tasks::blocking_with,
};

const BATCH_FILES: usize = 100;
/// A batch's links expire, so its last download must start soon after they were given out.
const BATCH_BYTES: u64 = 256 << 20;

/// Replaces the checkout's pointers, and returns whether there were any.
pub async fn replace_pointers(checkout: &Checkout, source: &Git, tally: &mut Tally, job: &Arc<Job>) -> Result<bool> {
    let paths = tracked(checkout, job).await?;
    let (wanted, missing) = blocking_with(job, move |job| find_pointers(paths, job)).await?;
    // Paths with the same contents become hard links to one file.
    let mut counted = HashSet::new();
    for file in wanted.iter().filter(|file| counted.insert(&file.cached)) {
        tally.add_bytes(file.pointer.size).map_err(|error| failure(&file.path, error))?;
    }
    let mut left = missing.as_slice();
    while let Some(first) = left.first() {
        let mut bytes = 0_u64;
        let fits = |file: &&LfsFile| {
            let before = bytes;
            bytes = bytes.saturating_add(file.pointer.size);
            before < BATCH_BYTES
        };
        let batch: Vec<LfsFile> = left.iter().take(BATCH_FILES).take_while(fits).cloned().collect();
        left = &left[batch.len()..];
        // Discovery is repeated for each batch, since the token from an SSH server expires too.
        let endpoint = discovery::endpoint(checkout, source, job).await.map_err(|error| failure(&first.path, error))?;
        let ca_certificate = source.ca_certificate.clone();
        blocking_with(job, move |job| {
            let client = Client::new(ca_certificate.as_deref(), job.deadline)?;
            endpoint.download_all(&batch, &client, &job.work)
        })
        .await?;
    }
    blocking_with(job, move |job| {
        for LfsFile { path, cached, .. } in &wanted {
            let replace =
                |place: &Path| fs::remove_file(place).and_then(|()| fs::hard_link(job.work.entry(cached), place));
            in_tree(job, path, replace).map_err(|error| failure(path, error))?;
        }
        Ok(!wanted.is_empty())
    })
    .await
}

/// Returns the paths that have `filter=lfs`. At any other path a pointer is an ordinary file, as in a clone.
async fn tracked(Checkout { repository, commit, path }: &Checkout, job: &Job) -> Result<Vec<PathBuf>> {
    // git takes attributes from the index only for what its work tree lacks, and not at all without a work tree.
    let empty = format!("{}/empty", shared_path_of(job.work.file()));
    tokio::fs::create_dir_all(&empty).await.doing("set git up")?;
    let git = || repository.git().env("GIT_INDEX_FILE", format!("{empty}.index")).args(["-C", &empty, "--work-tree=."]);
    git().args(["read-tree", commit]).run().await?;
    let names = repository.records(git().args(["ls-files", "-z", "--", ":(attr:filter=lfs)"]), b"").await?;
    Ok(names.iter().map(|name| path.join(OsStr::from_bytes(name))).collect())
}

/// Returns all pointers, and one for each file that has yet to be downloaded. Blocks.
fn find_pointers(paths: Vec<PathBuf>, job: &Job) -> Result<(Vec<LfsFile>, Vec<LfsFile>)> {
    let (mut wanted, mut missing, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for path in paths {
        let mut read = |place: &Path| {
            let found = place.symlink_metadata()?;
            if !found.is_file() || found.len() >= Pointer::MAX_BYTES {
                return Ok(());
            }
            let Some(pointer) = Pointer::parse(&fs::read(place)?)? else { return Ok(()) };
            // Hard links share their mode, so each mode gets a cached file of its own.
            let mode = if found.mode() & 0o100 == 0 { 0o644 } else { 0o755 };
            let cached = cache::reuse(job, cache::LFS, &format!("{}-{}-{mode:o}", pointer.oid, pointer.size))?;
            let file = LfsFile { path: path.clone(), pointer, mode, cached };
            if seen.insert(file.cached.clone()) && !job.work.contains(&file.cached)? {
                missing.push(file.clone());
            }
            wanted.push(file);
            Ok(())
        };
        in_tree(job, &path, &mut read).map_err(|error| failure(&path, error))?;
    }
    Ok((wanted, missing))
}

/// Calls `act` with a path to the entry `path` of the new tree, reached through no symlink.
fn in_tree(job: &Job, path: &Path, act: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidFilename)?;
    let parent = directory_at(&job.tree, parent)?;
    act(&parent.entry(name))
}
