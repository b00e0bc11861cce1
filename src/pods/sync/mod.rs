//! Sync: fills a directory from git, HTTP, S3 or SSH. Runs as `cistern sync`, and in a shared volume's sync pod.
//!
//! A fetcher (`fetch`) builds each version out of sight, and `atomic_writer` publishes it with one rename, so a reader never
//! sees part of a version. A source is untrusted: it cannot write outside the target, exceed the limits, or reach an address
//! that `model::address` rejects.

mod archive;
mod atomic_writer;
mod builder;

mod download;
mod fetch;
mod fingerprint;
pub mod follower;
mod git;
mod job;
pub mod limits;
mod modes;
mod retry;
mod rsync;
mod s3;
mod ssh;
mod strays;
mod version;
mod watchdog;
mod web;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use self::{atomic_writer::AtomicWriter, job::Job, limits::Limits, version::Version};
use super::error::Result;
use crate::{host::error::HostError, model::source::Source, work::tasks::blocking};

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
    /// A clean-up that failed. Each later sync tries it again.
    pub warning: Option<String>,
}

impl Sync {
    /// Fetches the source once, and publishes it if it has changed. After any failure the last good tree stays published.
    pub async fn run(self) -> Result<Outcome> {
        let Self { source, target, limits, timeout } = self;
        let deadline = Instant::now() + timeout;
        let fingerprint = source.fingerprint();
        let start = move || -> Result<Job> {
            let writer = AtomicWriter::open(&target)?;
            let current = writer.current(&fingerprint)?;
            let (work, tree) = writer.start_work()?;
            Ok(Job { writer, source: fingerprint, current, work, tree, limits, deadline })
        };
        let job = Arc::new(blocking(start).await?);
        let fetched = match fetch::run(source, &job).await {
            Err(_) if job.time_left().is_zero() => {
                Err(HostError::Timeout { what: "the sync".into(), limit: timeout }.into())
            }
            fetched => fetched,
        };
        blocking(move || {
            let outcome = fetched.and_then(|version| publish_if_changed(&job, version));
            let warning = job.writer.tidy(outcome.is_ok()).err().map(|error| error.to_string());
            outcome.map(|outcome| Outcome { warning, ..outcome })
        })
        .await
    }
}

fn publish_if_changed(job: &Job, version: Version) -> Result<Outcome> {
    let revision = version.revision.clone();
    let unchanged = job.current.as_ref().filter(|current| current.version.has_tree_of(&version));
    match unchanged {
        Some(current) => job.writer.keep(current, version)?,
        None => job.writer.publish(&job.tree, &job.source, version, job.limits)?,
    }
    Ok(Outcome { revision, changed: unchanged.is_none(), warning: None })
}
