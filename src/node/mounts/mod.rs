//! Staging and publishing. Each call takes the volume's lock, asks the kernel what is there, and only then acts.
//! Only mounting a volume itself, or publishing a granted one, reads a record; the rest works with the API server down.

mod actual;
mod expand;
pub mod flush;
mod format;
mod fs_group;
mod gallery;
mod granted;
pub mod ledger;
pub mod points;
pub mod probes;
mod publish;
mod shares;
mod stage;
mod standing;
mod teardown;
mod trim;
pub mod usage;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use super::{Node, error::Result};
use crate::{
    model::{
        capability::{Access, Capability},
        share,
    },
    work::tasks::blocking,
};

/// `volume` is any text, since a hand-written PersistentVolume chooses its own id.
pub struct Stage {
    volume: String,
    path: PathBuf,
    capability: Capability,
    context: BTreeMap<String, String>,
}

impl Stage {
    pub fn new(handle: String, path: PathBuf, mut capability: Capability, context: BTreeMap<String, String>) -> Self {
        let volume = share::name_on_node(handle);
        if let (Some(_), Access::Mount { options, .. }) = (share::client_of(&volume), &mut capability.access) {
            *options = share::client_options(std::mem::take(options));
        }
        Self { volume, path, capability, context }
    }
}

pub struct Publish {
    /// How the volume is staged.
    pub staged: Stage,
    pub target: PathBuf,
    pub read_only: bool,
}

impl Node {
    /// The task, not the caller, holds the lock: a cancelled call cannot let a second one in beside its mount.
    async fn exclusively<T, F>(self: &Arc<Self>, volume: String, work: impl FnOnce(Arc<Self>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let lock = self.locks.acquire(&volume).await?;
        let work = Box::pin(work(self.clone()));
        self.tasks
            .finish(async move {
                let _lock = lock;
                work.await
            })
            .await
    }

    async fn on_host<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let node = self.clone();
        blocking(move || work(&node)).await
    }
}
