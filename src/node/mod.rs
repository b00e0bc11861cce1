//! What runs on each node: the agent, which makes storage match the records, and the mounts.

mod agent;
mod marks;
mod mounts;
mod pools;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

pub use mounts::{Publish, Stage, Usage};
pub use pools::Pools;

use crate::{
    backend::nfs::{Exports, History},
    host::{cgroup::Throttle, children, hold},
    model::{error::Result, node::Topology, sweep::Findings},
    store::Store,
    work::{Locks, Tasks},
};

pub struct Node {
    name: String,
    installation: String,
    store: Arc<dyn Store>,
    tasks: Tasks,
    pools: Pools,
    exports: Exports,
    history: History,
    marks: marks::Marks,
    ledger: mounts::Ledger,
    scratch: mounts::Scratch,
    /// Where the notes on frozen filesystems and suspended devices are.
    holds: PathBuf,
    /// Where the snapshots of shares are mounted.
    gallery: PathBuf,
    throttle: Throttle,
    ailments: tokio::sync::watch::Sender<BTreeMap<String, String>>,
    findings: tokio::sync::watch::Sender<Findings>,
    /// Held by whatever changes a volume's storage or mounts, until that has really ended.
    locks: Locks,
    probes: mounts::Probes,
    topology: tokio::sync::OnceCell<Topology>,
}

/// Who the node is, and where it keeps things.
pub struct Site<'a> {
    pub name: &'a str,
    pub installation: &'a str,
    pub state_dir: &'a Path,
    pub gallery: PathBuf,
}

impl Node {
    /// It blocks, but needs neither LVM nor the API server.
    pub async fn open(
        Site { name, installation, state_dir, gallery }: Site<'_>,
        pools: Pools,
        throttle: Throttle,
        store: Arc<dyn Store>,
        tasks: Tasks,
    ) -> Result<Arc<Self>> {
        let holds = state_dir.join("holds");
        hold::let_go_of_all(&holds).await?;
        // Only now: a program may be waiting for a device that was left suspended.
        children::outwait_earlier(&state_dir.join("programs.lock"))?;
        let scratch = mounts::Scratch::open(state_dir.join("scratch"))?;
        Ok(Arc::new(Self {
            name: name.into(),
            installation: installation.into(),
            store,
            tasks,
            pools,
            exports: Exports::new(scratch.directory().into()),
            history: History::open(state_dir.join("exports"))?,
            marks: marks::Marks::open(state_dir.join("marks"))?,
            ledger: mounts::Ledger::open(state_dir.join("mounts"))?,
            scratch,
            holds,
            gallery,
            throttle,
            ailments: tokio::sync::watch::Sender::default(),
            locks: Locks::default(),
            findings: tokio::sync::watch::Sender::default(),
            probes: mounts::Probes::default(),
            topology: tokio::sync::OnceCell::new(),
        }))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub async fn topology(&self) -> Result<&Topology> {
        self.topology.get_or_try_init(|| self.store.topology_of(&self.name)).await
    }
}
