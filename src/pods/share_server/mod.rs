//! A share's NFS server. Runs as `cistern serve-share` in the server's pod, and supervises NFS-Ganesha.
//!
//! One server at a time holds a volume. The pod is ready only once the export answers, and clients' file handles and
//! locks outlast a restart.

mod config;
mod exports;
mod handles;
mod layout;
pub mod options;
mod recovery;
mod snapshots;

use std::{net::Ipv4Addr, path::Path, time::Duration};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    process::{Child, Command},
    time::{sleep, timeout},
};

use self::{exports::Exports, options::ServerOptions};
use super::error::{PodError, Result};
use crate::{
    host::{
        command::Tool,
        error::{HostError, IoContext},
        interfaces, nfs_call, seccomp,
    },
    model::share::{NFS_PORT, READY_PORT, RUN_DIRECTORY},
    work::tasks::blocking,
};

const GANESHA: Tool = Tool { program: "ganesha.nfsd", package: "nfs-ganesha-vfs" };
const START_TIMEOUT: Duration = Duration::from_mins(2);
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

/// Serves the share until Ganesha fails.
///
/// Dropping the future kills Ganesha. Clients recover from that as from a crash, while an orderly exit could answer
/// their last calls with errors.
pub async fn serve(options: ServerOptions) -> Result<()> {
    let (exports, program) = blocking::<_, PodError>(move || Ok((Exports::open(options)?, GANESHA.locate()?))).await?;
    let mut child = start_ganesha(&program)?;
    let id = child.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw);
    tokio::select! {
        status = child.wait() => {
            let status = status.doing("wait for Ganesha")?.to_string();
            Err(HostError::Command { program: GANESHA.program, status, output: "see its log above".into() }.into())
        }
        failure = supervise(exports, id) => failure,
    }
}

/// Starts Ganesha so that it refuses READ_PLUS, and clients use READ instead.
///
/// Ganesha 15 answers READ_PLUS with data at the wrong offset, and never answers for a hole. No setting turns that off,
/// but Ganesha refuses the call where it cannot search a file for data.
fn start_ganesha(program: &Path) -> Result<Child, HostError> {
    seccomp::refuse_seek_data().doing("install the seccomp filter that keeps Ganesha from answering READ_PLUS")?;
    let mut command = Command::new(program);
    command.args(["-F", "-L", "STDERR", "-p", &format!("{RUN_DIRECTORY}/pid"), "-f"]).arg(config::file());
    command.kill_on_drop(true).spawn().doing("start Ganesha")
}

/// Reports ready once the export answers, and then has Ganesha reload its configuration whenever that changes.
async fn supervise(mut exports: Exports, ganesha: Option<Pid>) -> Result<()> {
    let what = "exporting the volume, as Ganesha's log above may explain,".into();
    timeout(START_TIMEOUT, await_export()).await.map_err(|_| HostError::Timeout { what, limit: START_TIMEOUT })?;
    let ready = interfaces::listen_on_all(READY_PORT).await?;
    tokio::spawn(async move { while ready.accept().await.is_ok() {} });
    tracing::info!("the export answers");

    loop {
        sleep(REFRESH_INTERVAL).await;
        let (changed, refreshed) = blocking::<_, PodError>(move || Ok((exports.refresh(), exports))).await?;
        exports = refreshed;
        match (changed, ganesha) {
            (Ok(true), Some(ganesha)) => kill(ganesha, Signal::SIGHUP).doing("tell Ganesha of a change")?,
            (Err(error), _) => tracing::warn!("the exports stay as they are: {error}"),
            _ => {}
        }
    }
}

async fn await_export() {
    let server = (Ipv4Addr::LOCALHOST, NFS_PORT).into();
    while !matches!(nfs_call::has_root_on(server, config::FILESYSTEM_ID).await, Ok(true)) {
        sleep(Duration::from_millis(500)).await;
    }
}
