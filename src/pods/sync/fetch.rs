//! The fetchers, one for each kind of source.
//!
//! A fetcher either fills `job.tree` and returns its version, or returns a version with the current tree's revision. Each
//! ends by the job's deadline. The clients for the protocols are in the modules beside this one.

use std::{fs, path::PathBuf, sync::Arc};

use super::{
    archive, download,
    git::{
        cache, lfs,
        repository::{Checkout, Repository},
        submodules,
    },
    job::Job,
    limits::Tally,
    rsync,
    s3::{bucket::Bucket, listing::Listing, objects::Objects},
    ssh::Session,
    version::Version,
};
use crate::{
    host::error::IoContext,
    model::source::{Source, git::Git, http::Http, s3::S3, ssh::Ssh},
    pods::error::{PodError, Result},
    work::tasks::blocking_with,
};

/// How many times a source that has no snapshots is read again because it changed meanwhile.
const MAX_PASSES: usize = 4;

pub async fn run(source: Source, job: &Arc<Job>) -> Result<Version> {
    match source {
        Source::Git(git) => from_git(&git, job).await,
        Source::Http(http) => blocking_with(job, move |job| from_http(&http, job)).await,
        Source::S3(s3) => blocking_with(job, move |job| from_s3(&s3, job)).await,
        Source::Ssh(ssh) => from_ssh(ssh, job).await,
    }
}

/// Fetches one commit, with its submodules and LFS files.
async fn from_git(source: &Git, job: &Arc<Job>) -> Result<Version> {
    let repository =
        Repository::open(source.remote.clone(), source.ca_certificate.clone(), cache::REPOSITORY, job.clone()).await?;
    let (reference, commit) = repository.look_up(source.branch.as_deref()).await?;
    if let Some(current) = job.current_at(&commit) {
        return Ok(current);
    }
    blocking_with(job, |job| cache::restore(job).doing("take up the repository")).await?;
    repository.initialize(&commit).await?;
    // The branch may have moved on since it was looked up.
    let commit = repository.fetch(&reference).await?;

    let mut version = Version::at(commit.clone());
    let mut tally = Tally::new(job.limits);
    let mut checkout = Checkout { repository, commit, path: PathBuf::new() };
    let mut waiting = Vec::new();
    loop {
        tally = checkout.repository.export(&checkout.commit, &checkout.path, tally).await?;
        if source.lfs {
            version.expanded |= lfs::replace_pointers(&checkout, source, &mut tally, job).await?;
        }
        if source.submodules {
            waiting.extend(submodules::list(&checkout, source).await?);
        }
        let Some(submodule) = waiting.pop() else { break };
        tally.add_entry(&submodule.path).doing("accept a submodule")?;
        checkout = submodule.fetch(source, job).await?;
        version.expanded = true;
    }
    blocking_with(job, |job| cache::save(job).doing("keep the repository")).await?;
    Ok(version)
}

/// Fetches one file, and keeps it as it is or unpacks it. Blocks.
fn from_http(source: &Http, job: &Job) -> Result<Version> {
    let (version, file) = download::if_modified(source, job)?;
    let Some(file) = file.filter(|_| job.current_at(&version.revision).is_none()) else { return Ok(version) };
    if source.unpack {
        archive::unpack(&file, &mut job.builder(), source.name_encoding, job.deadline)?;
    } else {
        let name = download::file_name(&source.url.path);
        fs::rename(job.work.entry(download::FILE), job.tree.entry(name)).doing("keep the download")?;
    }
    Ok(version)
}

/// Fetches the objects that have changed. Blocks.
///
/// S3 has no snapshots, so a tree is built only from a listing that was the same before and after its downloads.
fn from_s3(source: &S3, job: &Job) -> Result<Version> {
    let bucket = Bucket::new(source, job.deadline)?;
    let list = || Listing::read(&bucket, &source.path, job.limits);
    let mut listing = list()?;
    if let Some(current) = job.current_at(&listing.revision) {
        return Ok(current);
    }
    let objects = Objects::open(job)?;
    for _ in 0..MAX_PASSES {
        let downloaded = objects.download_missing(&bucket, &listing);
        let again = match list() {
            Ok(again) => again,
            Err(error) => return downloaded.and(Err(error)),
        };
        // A download also fails if its object has been replaced or deleted, which the next pass puts right.
        if again.revision != listing.revision {
            listing = again;
            continue;
        }
        downloaded?;
        objects.build_tree(&listing)?;
        return Ok(Version::at(listing.revision));
    }
    let problem = format!("its objects changed during each of {MAX_PASSES} passes; sync when no upload is running");
    Err(PodError::fetch(bucket.name_of(&source.path), problem))
}

/// Fetches a directory with rsync.
///
/// rsync copies one file after another, so a copy counts only once the next pass has found the same files.
async fn from_ssh(Ssh { server, path }: Ssh, job: &Arc<Job>) -> Result<Version> {
    let what = format!("{}:{path}", server.host);
    let session = blocking_with(job, move |job| Session::prepare(&server, job)).await?;
    let mut last = None;
    for _ in 0..=MAX_PASSES {
        let revision = rsync::pass(&session, &path, job).await?;
        if job.current.as_ref().is_some_and(|current| current.version.revision == revision) {
            return Ok(Version::at(revision));
        }
        if last.as_ref() == Some(&revision) {
            blocking_with(job, |job| rsync::take_copy(job).doing("keep the copy")).await?;
            return Ok(Version::at(revision));
        }
        last = Some(revision);
    }
    let problem = format!("its files changed during each of {MAX_PASSES} passes; sync when nothing writes there");
    Err(PodError::fetch(what, problem))
}
