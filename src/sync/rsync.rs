//! A directory on an SSH server, by rsync. Unchanged files are linked from the current tree.

use std::sync::Arc;

use super::{
    Job, inspect,
    shelf::Version,
    ssh::{self, Session},
};
use crate::{
    host::{command::Tool, dir::shared_path_of},
    model::{error::Result, source::SshServer},
    work::blocking,
};

const RSYNC: Tool = Tool { program: "rsync", package: "rsync" };

pub async fn fetch(server: SshServer, path: &str, job: Arc<Job>) -> Result<Version> {
    let prepared = job.clone();
    let session = blocking(move || Session::prepare(&server, &prepared)).await?;
    let current = job.current.as_ref().map(|current| format!("--link-dest={}/", shared_path_of(current.tree.file())));
    // Modes are the ones that the tree is published with, or no file would count as unchanged.
    let rsync = RSYNC.command().isolated().dying_with_us().deadline(job.time_left());
    let rsync = rsync.args(["--quiet", "--recursive", "--links", "--times", "--modify-window=-1", "--protect-args"]);
    let rsync = rsync
        .args(["--perms", "--chmod=D755,Fa+rX,Fu+w,Fgo-w,Fug-s,F-t", "--rsh", &session.command_line])
        .args(current);
    let ends =
        [format!("{}:{}/", ssh::ALIAS, path.trim_end_matches('/')), format!("{}/", shared_path_of(job.tree.file()))];
    session.equip(rsync.arg("--").args(ends)).run().await.map_err(ssh::explain)?;
    blocking(move || inspect::fingerprint(&job.tree, job.limits).map(Version::at)).await
}
