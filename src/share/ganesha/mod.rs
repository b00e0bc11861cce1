//! What runs in a server's pod: it sets the volume up, starts NFS-Ganesha, and reports ready once the export answers.

mod config;
mod handles;
mod layout;
mod probe;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::{
    process::Command,
    time::{sleep, timeout},
};

use super::clients::Clients;
use crate::{
    host::{command::Tool, interfaces},
    model::error::{Error, IoContext, Result},
    work::blocking,
};
use layout::Layout;

/// Open only once the export has answered. A Ganesha whose export failed serves an empty root instead, and a client
/// that reached it would find all its files stale.
pub const READY_PORT: u16 = 12050;
pub const RUN_DIRECTORY: &str = "/run/ganesha";

const GANESHA: Tool = Tool { program: "ganesha.nfsd", package: "nfs-ganesha-vfs" };
const START_LIMIT: Duration = Duration::from_mins(2);
const CLIENTS_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Ganesha {
    /// Clients tell servers apart by it, and know one again after its restart.
    pub name: String,
    pub volume: PathBuf,
    pub clients: PathBuf,
    /// The volume may be a copy of one that was not shared.
    pub adopt: bool,
    /// What a new share's root starts with.
    pub mode: u32,
    pub policy: Option<String>,
}

impl Ganesha {
    /// Dropping it kills Ganesha. Clients recover from that as from a crash, while an orderly exit could answer
    /// their last calls with errors.
    pub async fn run(self) -> Result<()> {
        let server = self.clone();
        let (layout, cache, program) = blocking(move || {
            let layout = Layout::open(&server.volume, &server.name, server.adopt, server.mode)?;
            server.configure(&layout)?;
            Ok((layout, handles::pin(&server.volume, Path::new(RUN_DIRECTORY))?, GANESHA.locate()?))
        })
        .await?;
        let mut command = Command::new(program);
        command.args(["-F", "-L", "STDERR", "-p", &format!("{RUN_DIRECTORY}/pid"), "-f"]).arg(config_file());
        let mut child = command.envs(cache).kill_on_drop(true).spawn().doing("start Ganesha")?;
        let id = child.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw);
        tokio::select! {
            status = child.wait() => {
                let status = status.doing("wait for Ganesha")?.to_string();
                Err(Error::Command { program: GANESHA.program, status, output: "see its log above".into() })
            }
            failure = self.tend(layout, id) => failure,
        }
    }

    async fn tend(self, layout: Layout, ganesha: Option<Pid>) -> Result<()> {
        let what = "exporting the volume, as Ganesha's log above may explain,".into();
        timeout(START_LIMIT, probe::await_export()).await.map_err(|_| Error::Timeout { what, limit: START_LIMIT })?;
        let ready = interfaces::listen_on_all(READY_PORT).await?;
        tokio::spawn(async move { while ready.accept().await.is_ok() {} });
        tracing::info!("the export answers");

        let shared = std::sync::Arc::new((self, layout));
        loop {
            sleep(CLIENTS_INTERVAL).await;
            let shared = shared.clone();
            match (blocking(move || shared.0.configure(&shared.1)).await, ganesha) {
                (Ok(true), Some(ganesha)) => kill(ganesha, Signal::SIGHUP).doing("tell Ganesha of the new clients")?,
                (Err(error), _) => tracing::warn!("the clients stay as they are: {error}"),
                _ => {}
            }
        }
    }

    /// Says whether the configuration has changed. It blocks.
    fn configure(&self, layout: &Layout) -> Result<bool> {
        let clients = fs::read_to_string(&self.clients).doing(format_args!("read {}", self.clients.display()))?;
        let (text, file) = (
            config::render(&self.name, layout, &Clients::parse(&clients)?.rules(self.policy.as_deref())),
            config_file(),
        );
        if fs::read_to_string(&file).is_ok_and(|current| current == text) {
            return Ok(false);
        }
        let draft = file.with_extension("draft");
        fs::write(&draft, text)
            .and_then(|()| fs::rename(draft, file))
            .doing("write Ganesha's configuration")
            .map(|()| true)
    }
}

fn config_file() -> PathBuf {
    Path::new(RUN_DIRECTORY).join("ganesha.conf")
}
