//! A directory on an SSH server, by rsync. Unchanged files are linked from the current tree.
//!
//! rsync copies one file after another, so a copy counts only once the next pass has found the same.

use std::{ffi::OsStr, fs, io, sync::Arc};

use super::{
    Job, MOST_PASSES,
    atomic_writer::Version,
    inspect,
    ssh::{self, Session},
};
use crate::{
    host::{
        command::Tool,
        dir::{Dir, shared_path_of},
        error::{IoContext, if_exists},
        tree::{self, Visitor},
    },
    model::source::SshServer,
    pods::error::{PodError, Result},
    work::tasks::blocking,
};

const RSYNC: Tool = Tool { program: "rsync", package: "rsync" };
/// In the work directory: what the last pass brought.
const COPY: &str = "copy";
const BASIS: &str = "basis";

pub async fn fetch(server: SshServer, path: &str, job: Arc<Job>) -> Result<Version> {
    let (prepared, what) = (job.clone(), format!("{}:{path}", server.host));
    let session = blocking(move || Session::prepare(&server, &prepared)).await?;
    let mut last = None;
    for _ in 0..=MOST_PASSES {
        let revision = pass(&session, path, &job).await?;
        if job.current.as_ref().is_some_and(|current| current.version.revision == revision) {
            return Ok(Version::at(revision));
        }
        if last.replace(revision.clone()).is_some_and(|last| last == revision) {
            blocking(move || take_copy(&job).doing("keep the copy")).await?;
            return Ok(Version::at(revision));
        }
    }
    Err(PodError::fetch(
        what,
        format!("its files changed during each of {MOST_PASSES} passes; sync when nothing writes there"),
    ))
}

/// Returns the revision of the copy that it has made.
async fn pass(session: &Session, path: &str, job: &Arc<Job>) -> Result<String> {
    let (prepared, job) = (job.clone(), job.clone());
    let (basis, copy) = blocking(move || start_pass(&prepared)).await?;
    // rrsync, the usual read-only account, refuses the flag that keeps the server's shell from reading the path.
    let path = path.strip_prefix("~/").map_or_else(|| path.into(), |rest| format!("./{rest}"));
    let protect = (!path.chars().all(|c| c.is_ascii_alphanumeric() || "._/-".contains(c))).then_some("--protect-args");
    // Modes are the ones that the tree is published with, or no file would count as unchanged.
    let rsync = RSYNC.command().isolated().dying_with_us().deadline(job.time_left());
    let rsync = rsync
        .args(["--quiet", "--recursive", "--links", "--times", "--modify-window=-1", "--no-inc-recursive"])
        .args(protect);
    let rsync = rsync
        .args(["--perms", "--chmod=D755,Fa+rX,Fu+w,Fgo-w,Fug-s,F-t", "--rsh", &session.command_line])
        .arg(format!("--link-dest={}/", shared_path_of(basis.file())));
    let ends = [format!("{}:{}/", ssh::ALIAS, path.trim_end_matches('/')), format!("{}/", shared_path_of(copy.file()))];
    session.equip(rsync.arg("--").args(ends)).run().await.map_err(|error| ssh::explain(error.into()))?;
    blocking(move || inspect::fingerprint(&copy, job.limits)).await
}

fn take_copy(job: &Job) -> io::Result<()> {
    let copy = job.work.child(COPY)?;
    let entries = copy.entries()?.collect::<io::Result<Vec<_>>>()?;
    entries.iter().try_for_each(|entry| fs::rename(copy.entry(entry.file_name()), job.tree.entry(entry.file_name())))
}

/// Returns the basis and an empty copy. The basis is the last copy, or else the current tree, without its symlinks:
/// rsync would follow one to this machine's own files, if the server had since put a directory in its place.
fn start_pass(job: &Job) -> Result<(Dir, Dir)> {
    struct Linker(Dir);
    impl Visitor for Linker {
        fn file(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
            if parent.entry(name).is_symlink() { Ok(()) } else { fs::hard_link(parent.entry(name), self.0.entry(name)) }
        }

        fn enter(&mut self, name: &OsStr) -> io::Result<()> {
            self.0 = self.0.create_child(name, 0o755).and_then(|()| self.0.child(name))?;
            Ok(())
        }

        fn leave(&mut self, _: &Dir) -> io::Result<()> {
            self.0 = self.0.parent()?;
            Ok(())
        }
    }
    let link = || {
        tree::remove(&job.work, BASIS)?;
        let (basis, last) = (job.work.child_or_create(BASIS, 0o755)?, if_exists(job.work.child(COPY))?);
        if let Some(earlier) = last.as_ref().or(job.current.as_ref().map(|current| &current.tree)) {
            tree::walk(earlier.child(".")?, &mut Linker(basis.child(".")?))?;
        }
        tree::remove(&job.work, COPY)?;
        io::Result::Ok((basis, job.work.child_or_create(COPY, 0o700)?))
    };
    Ok(link().doing("link the files that are here already")?)
}
