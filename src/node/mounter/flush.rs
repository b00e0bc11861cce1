//! Sends an NFS mount's cached writes to its server before the mount is given up. Left in the kernel, they could
//! arrive later, over those of the pod that has taken over on another node.
//!
//! Opening a directory asks the server, while `syncfs` with nothing to write does not. So each staging's root is
//! kept open, and a dead server holds up only a mount that has something to lose.

use std::{
    collections::HashMap,
    fs::File,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use rustix::{
    fs::{CWD, Mode, OFlags, openat},
    mount::{OpenTreeFlags, open_tree},
};
use tokio::{process::Child, time::timeout};

use super::{
    ledger::{Ledger, Role},
    probes::Probes,
    volume_mounts::with_mounts,
};
use crate::{
    host::{
        error::{HostError, IoContext},
        mount_table::Mount,
    },
    model::{error::ModelError, mount_key::MountKey},
    node::{
        context::NodeContext,
        error::{NodeError, Result},
    },
    work::tasks::{blocking, locked},
};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Flusher {
    ledger: Arc<Ledger>,
    probes: Arc<Probes>,
    roots: Mutex<HashMap<MountKey, Root>>,
    /// The flushes in progress, by mount point. A call that is repeated waits for the flush that the first one started.
    running: Mutex<HashMap<PathBuf, Child>>,
}

struct Root {
    device: String,
    directory: Arc<File>,
}

impl Flusher {
    /// Opens, in the background, the roots that an earlier agent had open.
    pub(super) fn start(cx: &Arc<NodeContext>, ledger: Arc<Ledger>, probes: Arc<Probes>) -> Arc<Self> {
        let staged = ledger.in_role(Role::Staging);
        let flusher = Arc::new(Self { ledger, probes, roots: Mutex::default(), running: Mutex::default() });
        for entry in staged.into_iter().filter(|entry| entry.volume.local_volume().is_none()) {
            let (shared, flusher) = (cx.clone(), flusher.clone());
            cx.tasks.background(async move {
                let Ok(_lock) = shared.locks.acquire(&entry.volume.to_string()).await else { return };
                flusher.keep_root_open(&entry.volume, &entry.path).await;
            });
        }
        flusher
    }

    /// Opens the root of an NFS staging. A failure is ignored, since `flush` tries again.
    pub(super) async fn keep_root_open(&self, volume: &MountKey, staging: &Path) {
        if let Ok(Some(mount)) = self.writable_nfs_mount(volume, staging).await {
            let _ = self.root_of(volume, mount).await;
        }
    }

    /// Sends the cached writes of the mount at `point` to its server. Fails for as long as some may still be cached.
    pub(super) async fn flush(&self, volume: &MountKey, point: &Path) -> Result<()> {
        let running = locked(&self.running).remove(point);
        let Some(mount) = self.writable_nfs_mount(volume, point).await? else { return Ok(()) };
        let waiting =
            ModelError::Waiting(format!("the NFS server of {} to take the last writes", mount.source.display()));
        let mut flush = match running {
            Some(flush) => flush,
            None => match self.root_of(volume, mount).await {
                Ok(root) => start_flush(&root).doing("start a flush")?,
                Err(NodeError::Host(HostError::Timeout { .. })) => return Err(waiting.into()),
                Err(NodeError::Host(HostError::Io { cause, .. })) if refuses_writes(&cause) => return Ok(()),
                Err(error) => return Err(error),
            },
        };
        let Ok(status) = timeout(FLUSH_TIMEOUT, flush.wait()).await else {
            locked(&self.running).insert(point.into(), flush);
            return Err(waiting.into());
        };
        match status.doing("wait for a flush")?.code() {
            // Even after an error, the kernel no longer has the writes.
            Some(_) => Ok(()),
            None => Err(waiting.into()),
        }
    }

    /// Flushes a staging and closes its root. Each pod's mount was flushed when it went, so a root that could not be
    /// opened does not hold up the unstaging.
    pub(super) async fn flush_and_close(&self, volume: &MountKey, staging: &Path) -> Result<()> {
        if locked(&self.roots).contains_key(volume) {
            self.flush(volume, staging).await?;
        }
        let root = locked(&self.roots).remove(volume);
        close(root).await;
        Ok(())
    }

    async fn writable_nfs_mount(&self, volume: &MountKey, point: &Path) -> Result<Option<Mount>> {
        if volume.local_volume().is_some() {
            return Ok(None);
        }
        let point = point.to_owned();
        with_mounts(&self.ledger, volume, move |mounts| {
            Ok(mounts.mount_at(&point).filter(|mount| mount.is_nfs() && !mount.is_read_only()).cloned())
        })
        .await
    }

    async fn root_of(&self, volume: &MountKey, mount: Mount) -> Result<Arc<File>> {
        let device = mount.device.clone();
        if let Some(root) = locked(&self.roots).get(volume).filter(|root| root.device == device) {
            return Ok(root.directory.clone());
        }
        let directory = Arc::new(self.probes.run(mount, |mount| open_root(mount).doing("open the mount")).await?);
        let outdated = locked(&self.roots).insert(volume.clone(), Root { device, directory: directory.clone() });
        close(outdated).await;
        Ok(directory)
    }
}

/// Whether the failure to open a mount's root is the server's refusal, which its cached writes would meet too.
fn refuses_writes(failure: &io::Error) -> bool {
    use io::ErrorKind::{NotFound, PermissionDenied, StaleNetworkFileHandle};
    matches!(failure.kind(), StaleNetworkFileHandle | NotFound | PermissionDenied)
}

/// Opens the root through a copy of the mount that is attached nowhere, so that the mount itself is not busy.
fn open_root(mount: &Mount) -> io::Result<File> {
    let copy = open_tree(CWD, &mount.point, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    Ok(openat(copy, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// Closes a root off the runtime. If someone else has unmounted the filesystem, closing its root calls the server.
async fn close(root: Option<Root>) {
    if let Some(root) = root {
        let closing = blocking::<_, NodeError>(move || {
            drop(root);
            Ok(())
        });
        let _ = timeout(FLUSH_TIMEOUT, closing).await;
    }
}

/// Runs `syncfs` in a child process. The call cannot be interrupted, so in a thread it would keep a stopped agent, and
/// its locks, until the server is back.
fn start_flush(root: &File) -> io::Result<Child> {
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command.arg0("cistern").arg("flush").stdin(root.try_clone()?).stdout(Stdio::null()).spawn()
}

/// `cistern flush`: flushes the filesystem of the directory that is open as standard input.
pub fn flush_standard_input() -> Result<()> {
    rustix::fs::syncfs(io::stdin()).doing("send the last writes to the NFS server")?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use rustix::io::Errno;

    use super::*;

    #[test]
    fn trouble_on_the_node_does_not_count_as_flushed() {
        for errno in [Errno::MFILE, Errno::NOMEM, Errno::IO, Errno::INTR] {
            assert!(!refuses_writes(&errno.into()), "{errno}");
        }
        assert!(refuses_writes(&Errno::STALE.into()));
    }
}
