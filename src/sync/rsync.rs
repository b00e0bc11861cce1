//! A directory on an SSH server, by rsync. Unchanged files are linked from the current tree.

use std::{ffi::OsStr, fs, io, sync::Arc};

use super::{
    Job, inspect,
    shelf::Version,
    ssh::{self, Session},
};
use crate::{
    host::{
        command::Tool,
        dir::{Dir, shared_path_of},
        tree::{self, Visitor},
    },
    model::{
        error::{IoContext, Result},
        source::SshServer,
    },
    work::blocking,
};

const RSYNC: Tool = Tool { program: "rsync", package: "rsync" };

pub async fn fetch(server: SshServer, path: &str, job: Arc<Job>) -> Result<Version> {
    let prepared = job.clone();
    let (session, basis) = blocking(move || Ok((Session::prepare(&server, &prepared)?, basis(&prepared)?))).await?;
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
    let ends =
        [format!("{}:{}/", ssh::ALIAS, path.trim_end_matches('/')), format!("{}/", shared_path_of(job.tree.file()))];
    session.equip(rsync.arg("--").args(ends)).run().await.map_err(ssh::explain)?;
    blocking(move || inspect::fingerprint(&job.tree, job.limits).map(Version::at)).await
}

/// The current tree without its symlinks. rsync would follow one to this machine's own files, if the server had
/// since put a directory in its place.
fn basis(job: &Job) -> Result<Dir> {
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
        let basis = job.work.child_or_create("basis", 0o755)?;
        if let Some(current) = &job.current {
            tree::walk(current.tree.child(".")?, &mut Linker(basis.child(".")?))?;
        }
        io::Result::Ok(basis)
    };
    link().doing("link the current tree's files")
}
