//! Freezes filesystems and suspends devices while a snapshot is taken.
//!
//! A separate freezer process does the freezing, and thaws when the agent says so, when the agent dies, or at the time
//! limit. If the freezer is killed too, the next agent thaws whatever the freezer's note lists.

use std::{
    io::Read,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use super::{
    command::{Command, Tool},
    device::DMSETUP,
    document::{self, Document},
    error::{HostError, IoContext, Result},
};
use crate::work::tasks::blocking;

/// The longest that a pod's writes stay frozen.
pub const LIMIT: Duration = Duration::from_secs(30);

pub const FSFREEZE: Tool = Tool { program: "fsfreeze", package: "util-linux" };

/// Sorted in the order of freezing: `fsfreeze` writes to the device, so it must come before the device is suspended.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum FreezeTarget {
    /// A mounted filesystem, for `fsfreeze`.
    #[serde(rename = "freeze")]
    Filesystem(PathBuf),
    /// A device-mapper device, for `dmsetup suspend`.
    #[serde(rename = "suspend")]
    Device(PathBuf),
}

impl FreezeTarget {
    fn command(&self, freeze: bool) -> Command {
        match self {
            Self::Filesystem(point) => {
                FSFREEZE.command().arg(if freeze { "--freeze" } else { "--unfreeze" }).arg(point)
            }
            Self::Device(device) => {
                DMSETUP.command().args([if freeze { "suspend" } else { "resume" }, "--noudevsync"]).arg(device)
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Note {
    #[serde(rename = "grips")]
    targets: Vec<FreezeTarget>,
}

impl Document for Note {
    const VERSION: u32 = 1;
    const DURABLE: bool = false;
}

/// A freeze in progress. Dropping it thaws the targets.
pub struct Freeze {
    freezer: tokio::process::Child,
    note: PathBuf,
    pub deadline: Instant,
}

impl Freeze {
    pub async fn take(notes: &Path, mut targets: Vec<FreezeTarget>) -> Result<Self> {
        targets.sort();
        let note = notes.join(format!("{}.json", uuid::Uuid::new_v4().simple()));
        let path = note.clone();
        blocking(move || document::write(&path, &Note { targets })).await?;
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command
            .arg("hold")
            .arg(&note)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut freeze =
            Self { freezer: command.spawn().doing("start holding writes")?, note, deadline: Instant::now() + LIMIT };
        if let Some(output) = &mut freeze.freezer.stdout
            && output.read_u8().await.is_ok()
        {
            return Ok(freeze);
        }
        Err(freeze.release().await.err().unwrap_or_else(|| HostError::unreadable("the holder's reply", "it is empty")))
    }

    /// Thaws the targets. Fails unless they stayed frozen the whole time.
    pub async fn release(self) -> Result<()> {
        let output = self.freezer.wait_with_output().await.doing("stop holding writes")?;
        if output.status.success() {
            return Ok(());
        }
        thaw_noted(&self.note).await?;
        let said = String::from_utf8_lossy(&output.stderr).trim().into();
        Err(HostError::Command { program: "holding writes", status: output.status.to_string(), output: said })
    }
}

/// The freezer process: freezes the targets, tells the agent, and thaws them once standard input closes.
pub async fn run_freezer(note: &Path) -> Result<()> {
    let targets = document::read::<Note>(note)?.map(|note| note.targets).unwrap_or_default();
    let mut taken = Vec::new();
    let frozen = async {
        let deadline = tokio::time::Instant::now() + LIMIT;
        for target in targets {
            match target.command(true).deadline(LIMIT).run().await {
                // The filesystem is frozen already, as by a backup tool's hook. Whoever froze it will thaw it.
                Err(HostError::Command { output, .. })
                    if matches!(target, FreezeTarget::Filesystem(_)) && output.contains("busy") => {}
                outcome => {
                    taken.push(target);
                    outcome?;
                }
            }
        }
        std::io::Write::write_all(&mut std::io::stdout(), b"\n").doing("answer the agent")?;
        let closed = blocking(|| std::io::stdin().read_to_end(&mut Vec::new()).doing("wait for the agent"));
        let late = |_| HostError::Timeout { what: "the copy".into(), limit: LIMIT };
        tokio::time::timeout_at(deadline, closed).await.map_err(late)?.map(drop)
    }
    .await;
    let thawed = thaw(&taken).await;
    if thawed.is_ok() {
        document::remove::<Note>(note)?;
    }
    frozen.and(thawed)
}

/// Thaws whatever a killed freezer has left frozen.
pub async fn thaw_leftovers(notes: &Path) -> Result<()> {
    for note in document::open_directory(notes)? {
        thaw_noted(&note).await?;
    }
    Ok(())
}

async fn thaw_noted(note: &Path) -> Result<()> {
    let (read, removed) = (note.to_owned(), note.to_owned());
    match blocking(move || document::read(&read)).await {
        // Failures are expected: the freezer may have frozen only some of the targets, or none.
        Ok(Some(Note { targets })) => drop(thaw(&targets).await),
        Ok(None) => {}
        Err(error) => tracing::error!("a volume may have been left frozen: {error}"),
    }
    blocking(move || document::remove::<Note>(&removed)).await
}

async fn thaw(targets: &[FreezeTarget]) -> Result<()> {
    let mut outcome = Ok(());
    for target in targets.iter().rev() {
        outcome = outcome.and(target.command(false).run().await.map(drop));
    }
    outcome
}
