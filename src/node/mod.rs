//! What runs on each node: the agent, which makes storage match the records, and the mounts.

mod agent;
pub mod doctor;
mod error;
pub mod file_store;
mod marks;
mod membership;
pub mod mounts;
mod pool;
pub mod pools;
pub mod share_firewall;
mod supply;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use tokio::sync::Semaphore;

use self::{
    agent::namesake::Searches,
    error::Result,
    mounts::{flush::Flushes, ledger::Ledger, points::Scratch, probes::Probes},
    pools::Pools,
};
use crate::{
    host::{children, freeze},
    model::{
        node::{Peer, Topology},
        size::Bytes,
        sweep::Findings,
    },
    storage::{
        lvm::thin_metadata::ThinMetadata,
        nfs::{exports::Exports, history::History},
        throttle::Throttle,
    },
    store::Store,
    transfer::{server::Listener, tls::Identity},
    work::{locks::Locks, stop::Stop, tasks::Tasks},
};

const MAX_TRANSFERS: usize = 4;
const MAX_SLOW_TRANSFERS: usize = 16;

pub struct Node {
    name: String,
    installation: String,
    store: Arc<dyn Store>,
    tasks: Tasks,
    membership: membership::MembershipFile,
    pools: Arc<Pools>,
    exports: Exports,
    history: History,
    marks: marks::Marks,
    ledger: Ledger,
    scratch: Scratch,
    /// Where the notes on frozen filesystems and suspended devices are.
    holds: PathBuf,
    /// Where the snapshots of shares are mounted.
    gallery: PathBuf,
    throttle: Throttle,
    ailments: tokio::sync::watch::Sender<BTreeMap<String, String>>,
    /// A change to it wakes no report, and goes with the next.
    used: std::sync::Mutex<BTreeMap<String, u8>>,
    findings: tokio::sync::watch::Sender<Findings>,
    searches: Searches,
    /// Held by whatever changes a volume's storage or mounts, until that has really ended.
    locks: Locks,
    probes: Probes,
    flushes: Flushes,
    topology: tokio::sync::OnceCell<Topology>,
    maps: ThinMetadata,
    identity: Arc<Identity>,
    /// Where it serves other nodes, if it does.
    peer: OnceLock<Peer>,
    transfer_rate: Option<Bytes>,
    /// Turns for restores, clones and mirrors.
    transfers: Semaphore,
    slow_transfers: Semaphore,
}

/// Who the node is, and where it keeps things.
pub struct Site<'a> {
    pub name: &'a str,
    pub installation: &'a str,
    pub state_dir: &'a Path,
    pub gallery: PathBuf,
    /// The most bytes a second that one transfer brings here.
    pub transfer_rate: Option<Bytes>,
}

impl Node {
    /// It blocks, but needs neither LVM nor the API server.
    pub async fn open(
        Site { name, installation, state_dir, gallery, transfer_rate }: Site<'_>,
        pools: Pools,
        throttle: Throttle,
        store: Arc<dyn Store>,
        tasks: Tasks,
    ) -> Result<Arc<Self>> {
        let holds = state_dir.join("holds");
        freeze::thaw_leftovers(&holds).await?;
        // Only now: a program may be waiting for a device that was left suspended.
        children::outwait_earlier(&state_dir.join("programs.lock"))?;
        let scratch = Scratch::open(state_dir.join("scratch"))?;
        let pools = Arc::new(pools);
        let marks = marks::Marks::open(state_dir.join("marks"), pools.clone(), store.clone())?;
        let node = Arc::new(Self {
            name: name.into(),
            installation: installation.into(),
            store,
            tasks,
            membership: membership::MembershipFile::new(state_dir.join("cluster.json")),
            pools,
            exports: Exports::new(scratch.directory().into()),
            history: History::open(state_dir.join("exports"))?,
            marks,
            ledger: Ledger::open(state_dir.join("mounts"))?,
            scratch,
            holds,
            gallery,
            throttle,
            ailments: tokio::sync::watch::Sender::default(),
            used: std::sync::Mutex::default(),
            locks: Locks::default(),
            findings: tokio::sync::watch::Sender::default(),
            searches: Searches::default(),
            probes: Probes::default(),
            flushes: Flushes::default(),
            topology: tokio::sync::OnceCell::new(),
            maps: ThinMetadata::open(state_dir.join("thin-maps"))?,
            identity: Identity::generate()?,
            peer: OnceLock::new(),
            transfer_rate,
            transfers: Semaphore::new(MAX_TRANSFERS),
            slow_transfers: Semaphore::new(MAX_SLOW_TRANSFERS),
        });
        node.reopen_nfs_roots();
        Ok(node)
    }

    /// Call it before the agent starts, so that the first report has the address.
    pub async fn serve_peers(self: &Arc<Self>, address: SocketAddr) -> Result<()> {
        let listener = Listener::bind(address, &self.identity).await?;
        self.peer.get_or_init(|| listener.peer.clone());
        listener.serve(&self.tasks, self.clone());
        Ok(())
    }

    fn stop_at_shutdown(&self) -> Stop {
        let tasks = self.tasks.clone();
        Stop::when(move || tasks.is_stopping())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    pub async fn topology(&self) -> Result<&Topology> {
        Ok(self.topology.get_or_try_init(|| self.store.topology_of(&self.name)).await?)
    }
}
