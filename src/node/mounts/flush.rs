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

use super::{actual::Actual, ledger::Role};
use crate::{
    host::{
        error::{HostError, IoContext},
        mount_table::Mount,
    },
    model::{
        error::ModelError,
        id::{Kind, VolumeId},
    },
    node::{
        Node,
        error::{NodeError, Result},
    },
    work::tasks::{blocking, locked},
};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Flushes {
    /// By volume.
    roots: Mutex<HashMap<String, Root>>,
    /// By mount point. A call that is repeated waits for the flush that the first one started.
    running: Mutex<HashMap<PathBuf, Child>>,
}

struct Root {
    device: String,
    directory: Arc<File>,
}

impl Node {
    /// Opens the roots that an earlier agent had open.
    pub(in crate::node) fn reopen_nfs_roots(self: &Arc<Self>) {
        for entry in self.ledger.in_role(Role::Staging).into_iter().filter(|entry| !is_local(&entry.volume)) {
            let node = self.clone();
            self.tasks.background(async move {
                let Ok(_lock) = node.locks.acquire(&entry.volume).await else { return };
                node.keep_root_open(&entry.volume, &entry.path).await;
            });
        }
    }

    /// A failure is no matter yet: `flush` tries again.
    pub(super) async fn keep_root_open(self: &Arc<Self>, volume: &str, staging: &Path) {
        if let Ok(Some(mount)) = self.writable_nfs_mount(volume, staging).await {
            let _ = self.root_of(volume, mount).await;
        }
    }

    /// Fails for as long as writes to the mount at `point` may still be cached.
    pub(super) async fn flush(self: &Arc<Self>, volume: &str, point: &Path) -> Result<()> {
        let running = locked(&self.flushes.running).remove(point);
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
        let Ok(status) = timeout(PATIENCE, flush.wait()).await else {
            locked(&self.flushes.running).insert(point.into(), flush);
            return Err(waiting.into());
        };
        match status.doing("wait for a flush")?.code() {
            // With an error too, the kernel has done with the writes.
            Some(_) => Ok(()),
            None => Err(waiting.into()),
        }
    }

    /// Each pod's mount was flushed when it went, so a root that could not be opened does not hold up the unstaging.
    pub(super) async fn flush_and_close(self: &Arc<Self>, volume: &str, staging: &Path) -> Result<()> {
        if locked(&self.flushes.roots).contains_key(volume) {
            self.flush(volume, staging).await?;
        }
        let root = locked(&self.flushes.roots).remove(volume);
        close(root).await;
        Ok(())
    }

    async fn writable_nfs_mount(self: &Arc<Self>, volume: &str, point: &Path) -> Result<Option<Mount>> {
        if is_local(volume) {
            return Ok(None);
        }
        let (volume, point) = (volume.to_owned(), point.to_owned());
        self.on_host(move |node| {
            let actual = Actual::read(&volume, &node.ledger)?;
            Ok(actual.mount_at(&point).filter(|mount| mount.is_nfs() && !mount.is_read_only()).cloned())
        })
        .await
    }

    async fn root_of(&self, volume: &str, mount: Mount) -> Result<Arc<File>> {
        let device = mount.device.clone();
        if let Some(root) = locked(&self.flushes.roots).get(volume).filter(|root| root.device == device) {
            return Ok(root.directory.clone());
        }
        let directory = Arc::new(
            self.probes.run(mount, |mount| open_root(mount).doing("open the mount").map_err(NodeError::from)).await?,
        );
        let outdated = locked(&self.flushes.roots).insert(volume.into(), Root { device, directory: directory.clone() });
        close(outdated).await;
        Ok(directory)
    }
}

fn is_local(volume: &str) -> bool {
    VolumeId::parse(volume).is_some_and(|id| id.key().kind == Kind::Local)
}

/// Whether the failure to open a mount's root is the server's refusal, which its cached writes would meet too.
fn refuses_writes(failure: &io::Error) -> bool {
    use io::ErrorKind::{NotFound, PermissionDenied, StaleNetworkFileHandle};
    matches!(failure.kind(), StaleNetworkFileHandle | NotFound | PermissionDenied)
}

/// Through a copy of the mount that is attached nowhere, so that the mount itself is not busy.
fn open_root(mount: &Mount) -> io::Result<File> {
    let copy = open_tree(CWD, &mount.point, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    Ok(openat(copy, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?.into())
}

/// If someone else has unmounted the filesystem, closing its root takes leave of the server.
async fn close(root: Option<Root>) {
    if let Some(root) = root {
        let closing = blocking::<_, NodeError>(move || {
            drop(root);
            Ok(())
        });
        let _ = timeout(PATIENCE, closing).await;
    }
}

/// `syncfs` cannot be interrupted. In a thread it would keep a stopped agent, and its locks, until the server is back.
fn start_flush(root: &File) -> io::Result<Child> {
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command.arg0("cistern").arg("flush").stdin(root.try_clone()?).stdout(Stdio::null()).spawn()
}

/// What `cistern flush` does.
pub fn flush_standard_input() -> Result<()> {
    Ok(rustix::fs::syncfs(io::stdin()).map_err(io::Error::from).doing("send the last writes to the NFS server")?)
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
