//! Copies a directory from an SSH server into the work directory, with rsync. Unchanged files are hard-linked from the
//! previous copy or the current tree.

use std::{ffi::OsStr, fs, io, sync::Arc};

use super::{
    fingerprint,
    job::Job,
    ssh::{self, Session},
    strays::Strays,
    watchdog::{self, Usage},
};
use crate::{
    host::{
        command::Tool,
        dir::{Dir, shared_path_of},
        error::{IoContext, if_exists},
        tree::{self, Visitor},
    },
    pods::error::Result,
    work::tasks::blocking_with,
};

const RSYNC: Tool = Tool { program: "rsync", package: "rsync" };
/// In the work directory: the result of the last pass.
const COPY: &str = "copy";
/// In the work directory: the files that rsync may link to.
const BASIS: &str = "basis";

/// Copies the directory once, and returns the copy's revision.
pub async fn pass(session: &Session, path: &str, job: &Arc<Job>) -> Result<String> {
    let (basis, copy) = blocking_with(job, |job| start_pass(job).doing("link the files that are here already")).await?;
    // rrsync, the usual read-only account, refuses the flag that keeps the server's shell from reading the path.
    let path = path.strip_prefix("~/").map_or_else(|| path.into(), |rest| format!("./{rest}"));
    let protect = (!path.chars().all(|c| c.is_ascii_alphanumeric() || "._/-".contains(c))).then_some("--protect-args");
    // `--chmod` gives the modes that the tree is published with, or no file would count as unchanged.
    let rsync = RSYNC.command().isolated().dying_with_us().deadline(job.time_left());
    let rsync = rsync
        .args(["--quiet", "--recursive", "--links", "--times", "--modify-window=-1", "--no-inc-recursive"])
        .args(protect);
    let rsync = rsync
        .args(["--perms", "--chmod=D755,Fa+rX,Fu+w,Fgo-w,Fug-s,F-t", "--rsh", &session.command_line])
        .arg(format!("--link-dest={}/", shared_path_of(basis.file())));
    let ends = [format!("{}:{}/", ssh::ALIAS, path.trim_end_matches('/')), format!("{}/", shared_path_of(copy.file()))];
    let too_large = watchdog::over_limits(job.work.entry(COPY), job.limits, Usage::default());
    session
        .with_askpass(rsync.arg("--").args(ends))
        .run_unless(too_large)
        .await
        .map_err(|error| ssh::explain(error.into()))?;
    let revision = blocking_with(job, move |job| fingerprint::of_tree(&copy, job.limits)).await?;
    Ok(revision)
}

/// Moves the last pass's copy into the new tree. Blocks.
pub fn take_copy(job: &Job) -> io::Result<()> {
    let copy = job.work.child(COPY)?;
    let entries = copy.entries()?.collect::<io::Result<Vec<_>>>()?;
    entries.iter().try_for_each(|entry| fs::rename(copy.entry(entry.file_name()), job.tree.entry(entry.file_name())))
}

/// Returns the basis and an empty copy. The basis is the last copy, or else the current tree, without its symlinks:
/// rsync would follow one to this machine's own files, if the server had since put a directory in its place.
fn start_pass(job: &Job) -> io::Result<(Dir, Dir)> {
    struct Linker(Dir, Strays);
    impl Visitor for Linker {
        fn file(&mut self, parent: &Dir, name: &OsStr) -> io::Result<()> {
            if parent.entry(name).is_symlink() { Ok(()) } else { fs::hard_link(parent.entry(name), self.0.entry(name)) }
        }

        fn skips(&mut self, entry: &fs::DirEntry) -> bool {
            self.1.include(entry)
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
    tree::remove(&job.work, BASIS)?;
    let (basis, last) = (job.work.child_or_create(BASIS, 0o755)?, if_exists(job.work.child(COPY))?);
    if let Some(earlier) = last.as_ref().or(job.current.as_ref().map(|current| &current.tree)) {
        tree::walk(earlier.child(".")?, &mut Linker(basis.child(".")?, Strays::in_tree(earlier)?))?;
    }
    tree::remove(&job.work, COPY)?;
    Ok((basis, job.work.child_or_create(COPY, 0o700)?))
}
