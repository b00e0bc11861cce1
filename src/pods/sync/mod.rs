//! Fills a directory from git, HTTP, S3 or SSH. Each version is built in private and published by one rename.

mod archive;
mod atomic_writer;
pub mod builder;
mod compression;
pub mod follower;
mod git;
mod http;
mod inspect;
mod network;
mod rsync;
mod s3;
mod sigv4;
mod ssh;
mod web;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use self::{
    atomic_writer::{Edition, Shelf, Version},
    builder::{Builder, Limits, Tally},
};
use super::error::{PodError, Result};
use crate::{
    host::{dir::Dir, error::HostError},
    model::source::Source,
    work::tasks::blocking,
};

/// How often a source that has no snapshots is read again because it changed meanwhile.
const MOST_PASSES: usize = 4;

#[derive(Clone)]
pub struct Sync {
    pub source: Source,
    pub target: PathBuf,
    pub limits: Limits,
    pub timeout: Duration,
}

pub struct Outcome {
    pub revision: String,
    pub changed: bool,
}

/// What a fetcher works with. It answers with the version that it has put into `tree`, or with the current one.
struct Job {
    shelf: Shelf,
    /// What is published, if it is whole and came from this source.
    current: Option<Edition>,
    /// For this sync's own files.
    work: Dir,
    tree: Dir,
    limits: Limits,
    deadline: Instant,
}

impl Job {
    fn builder(&self) -> Builder<'_> {
        Builder::new(&self.tree, Tally::new(self.limits))
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn current_version(&self) -> Option<&Version> {
        self.current.as_ref().map(|current| &current.version).filter(|version| version.checked)
    }

    fn current_at(&self, revision: &str) -> Option<Version> {
        self.current_version().filter(|version| version.revision == revision).cloned()
    }
}

impl Sync {
    /// After any failure the last good tree is still the published one.
    pub async fn run(self) -> Result<Outcome> {
        let Self { source, target, limits, timeout } = self;
        let (deadline, fingerprint) = (Instant::now() + timeout, source.fingerprint());
        let origin = fingerprint.clone();
        let job = Arc::new(
            blocking::<_, PodError>(move || {
                let opened = Shelf::open(&target)?;
                let (current, (work, tree)) = (opened.current(&origin)?, opened.start_work()?);
                Ok(Job { shelf: opened, current, work, tree, limits, deadline })
            })
            .await?,
        );
        let fetched = match fetch(source, job.clone()).await {
            Err(_) if job.time_left().is_zero() => {
                Err(HostError::Timeout { what: "the sync".into(), limit: timeout }.into())
            }
            fetched => fetched,
        };
        blocking(move || {
            let outcome = fetched.and_then(|version| {
                let revision = version.revision.clone();
                match job.current.as_ref().filter(|current| current.version.has_tree_of(&version)) {
                    Some(current) => job.shelf.keep(current, version).map(|()| Outcome { revision, changed: false }),
                    None => job
                        .shelf
                        .publish(&job.tree, &fingerprint, version, limits)
                        .map(|()| Outcome { revision, changed: true }),
                }
            });
            let tidied = job.shelf.tidy();
            outcome.and_then(|outcome| tidied.map(|()| outcome))
        })
        .await
    }
}

/// Each fetcher ends by the job's deadline.
async fn fetch(source: Source, job: Arc<Job>) -> Result<Version> {
    match source {
        Source::Git(git) => git::fetch(git, job).await,
        Source::Ssh(server, path) => rsync::fetch(server, &path, job).await,
        Source::Http(http) => blocking(move || http::fetch(&http, &job)).await,
        Source::S3(s3) => blocking(move || s3::fetch(&s3, &job)).await,
    }
}
