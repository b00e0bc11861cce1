//! What runs in a server's pod: it sets the volume up, starts NFS-Ganesha, and reports ready once the export answers.

mod config;
pub mod handles;
mod layout;
mod recovery;
mod snapshots;

use std::{
    fs,
    net::Ipv4Addr,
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

use self::{layout::Layout, recovery::Recovery, snapshots::Snapshot};
use super::error::{PodError, Result};
use crate::{
    controller::shares::clients::Clients,
    host::{
        command::Tool,
        dir::{Dir, path_of},
        error::{HostError, IoContext},
        interfaces, nfs_call,
    },
    model::share::NFS_PORT,
    work::tasks::blocking,
};

/// Open only once the export has answered. A Ganesha whose export failed serves an empty root instead, and a client
/// that reached it would find all its files stale.
pub const READY_PORT: u16 = 12050;
pub const RUN_DIRECTORY: &str = "/run/ganesha";

const RECOVERY_DIRECTORY: &str = "/run/ganesha/recovery";
const GANESHA: Tool = Tool { program: "ganesha.nfsd", package: "nfs-ganesha-vfs" };
const START_LIMIT: Duration = Duration::from_mins(2);
const CLIENTS_INTERVAL: Duration = Duration::from_secs(2);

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
    /// Where its snapshots are mounted, if it is to show them.
    pub snapshots: Option<PathBuf>,
}

impl Ganesha {
    /// Dropping it kills Ganesha. Clients recover from that as from a crash, while an orderly exit could answer
    /// their last calls with errors.
    pub async fn run(mut self) -> Result<()> {
        let (exports, program) = blocking::<_, PodError>(move || {
            let layout = Layout::open(&self.volume, &self.name, self.adopt, self.mode)?;
            if let Some(Err(error)) = self.snapshots.as_ref().map(|_| layout.make_snapshot_directory()) {
                tracing::warn!("no snapshots are shown, since .snapshot cannot be used: {error}");
                self.snapshots = None;
            }
            let format1 = layout.format1_recovery.as_deref();
            let recovery = Dir::open(&path_of(layout.home.file()))
                .and_then(|home| Recovery::open(home, &self.name, RECOVERY_DIRECTORY.into(), format1))
                .doing("read the list of clients that may reclaim locks")?;
            let mut exports = Exports { server: self, recovery, layout, snapshots: Vec::new(), written: String::new() };
            // This takes the room for the list before any client can fill the volume.
            exports.save_clients();
            exports.configure()?;
            Ok((exports, GANESHA.locate()?))
        })
        .await?;
        let mut command = Command::new(program);
        command.args(["-F", "-L", "STDERR", "-p", &format!("{RUN_DIRECTORY}/pid"), "-f"]).arg(config_file());
        let mut child = command.kill_on_drop(true).spawn().doing("start Ganesha")?;
        let id = child.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw);
        tokio::select! {
            status = child.wait() => {
                let status = status.doing("wait for Ganesha")?.to_string();
                Err(HostError::Command { program: GANESHA.program, status, output: "see its log above".into() }.into())
            }
            failure = exports.tend(id) => failure,
        }
    }
}

/// What Ganesha has been told to serve.
struct Exports {
    server: Ganesha,
    /// Before the layout, so that its last write is made under the layout's lock.
    recovery: Recovery,
    layout: Layout,
    snapshots: Vec<Snapshot>,
    written: String,
}

impl Exports {
    async fn tend(mut self, ganesha: Option<Pid>) -> Result<()> {
        let what = "exporting the volume, as Ganesha's log above may explain,".into();
        timeout(START_LIMIT, await_export()).await.map_err(|_| HostError::Timeout { what, limit: START_LIMIT })?;
        let ready = interfaces::listen_on_all(READY_PORT).await?;
        tokio::spawn(async move { while ready.accept().await.is_ok() {} });
        tracing::info!("the export answers");

        loop {
            sleep(CLIENTS_INTERVAL).await;
            let changed;
            (changed, self) = blocking::<_, PodError>(move || {
                self.save_clients();
                Ok((self.configure(), self))
            })
            .await?;
            match (changed, ganesha) {
                (Ok(true), Some(ganesha)) => kill(ganesha, Signal::SIGHUP).doing("tell Ganesha of a change")?,
                (Err(error), _) => tracing::warn!("the exports stay as they are: {error}"),
                _ => {}
            }
        }
    }

    /// It blocks.
    fn save_clients(&mut self) {
        if let Err(error) = self.recovery.save() {
            tracing::warn!("new clients would lose their locks at a restart: {error}");
        }
    }

    /// Says whether the configuration has changed. It blocks.
    fn configure(&mut self) -> Result<bool> {
        let Ganesha { name, volume, clients, policy, snapshots, .. } = &self.server;
        let clients = fs::read_to_string(clients).doing(format_args!("read {}", clients.display()))?;
        let rules = Clients::parse(&clients)?.rules(policy.as_deref());
        let mut text = config::render(name, &self.layout.data, &rules);
        if let Some(directory) = snapshots {
            // The share itself is served whatever becomes of its snapshots.
            match snapshots::list(directory, &self.snapshots) {
                Ok(listed) => self.snapshots = listed,
                Err(error) => tracing::warn!("cannot list the snapshots: {error}"),
            }
            text += &config::render_snapshots(&self.snapshots, &rules);
        }
        if text == self.written {
            return Ok(false);
        }
        handles::pin(volume, name, self.layout.format1_recovery.is_some(), &self.snapshots)?;
        let draft = config_file().with_extension("draft");
        fs::write(&draft, &text)
            .and_then(|()| fs::rename(draft, config_file()))
            .doing("write Ganesha's configuration")?;
        self.written = text;
        Ok(true)
    }
}

async fn await_export() {
    let server = (Ipv4Addr::LOCALHOST, NFS_PORT).into();
    while !matches!(nfs_call::has_root_on(server, config::FILESYSTEM_ID).await, Ok(true)) {
        sleep(Duration::from_millis(500)).await;
    }
}

fn config_file() -> PathBuf {
    Path::new(RUN_DIRECTORY).join("ganesha.conf")
}
