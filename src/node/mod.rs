//! The agent: a reconciler, a mounter, a peer server and a sweeper, and the reporter that publishes what they find.
//! Runs in `cistern node` on every node, and in `cistern standalone`. This module puts the parts together.
//!
//! Only the agent touches storage. Its parts change a volume's devices and mounts under that volume's lock.

mod context;
mod damage_log;
mod disk;
pub mod disk_preview;
pub mod doctor;
mod encryption;
mod error;
pub mod file_store;
mod group_snapshot;
mod marks;
mod membership;
pub mod mounter;
mod peer_server;
pub mod pools;
mod reconciler;
pub mod replicas;
mod reporter;
pub mod share_firewall;
mod sweeper;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::sync::OnceCell;

use self::{
    context::NodeContext,
    damage_log::DamageLog,
    error::Result,
    marks::Marks,
    membership::MembershipFile,
    mounter::{Mounter, ledger::Ledger, points::Scratch, snapshot_dir::SnapshotDir, snapshot_mounts::SnapshotMounter},
    peer_server::PeerServer,
    pools::{Pools, keeper::PoolKeeper},
    reconciler::{Reconciler, intake::fetch::Fetcher},
    replicas::{
        guard::Guard,
        host::{ReplicaHost, ReplicaSettings},
        keeper::Keeper,
        leg_server::LegServer,
        primary::Promoter,
        records::ReplicaRecords,
    },
    reporter::Reporter,
    sweeper::{
        Sweeper,
        index::OrphanIndex,
        inspection::{inspect_node, keep_inspecting},
    },
};
use crate::{
    backup::target::Targets,
    host::{children, freeze},
    model::size::Bytes,
    storage::{
        lvm::thin_metadata::ThinMetadata,
        nfs::{exports::Exports, history::History},
        throttle::Throttle,
    },
    store::Store,
    work::{locks::Locks, tasks::Tasks},
};

pub struct NodeSettings<'a> {
    pub name: &'a str,
    pub installation: &'a str,
    pub state_dir: &'a Path,
    /// Where the snapshots of shares are mounted.
    pub snapshot_dir: PathBuf,
    pub cgroup_root: PathBuf,
    /// Where to serve other nodes, if anywhere.
    pub peer_address: Option<SocketAddr>,
    /// The most bytes a second that one transfer may bring to this node.
    pub transfer_rate: Option<Bytes>,
    pub targets: Arc<Targets>,
    /// Absent if the node serves no replicas.
    pub replicas: Option<ReplicaSettings>,
}

pub struct Node {
    pub cx: Arc<NodeContext>,
    pub mounter: Mounter,
    pub peer_server: Arc<PeerServer>,
    pub reporter: Arc<Reporter>,
    pub pool_keeper: Arc<PoolKeeper>,
    reconciler: Arc<Reconciler>,
    sweeper: Arc<Sweeper>,
    keeper: Option<Arc<Keeper>>,
    snapshot_mounter: Arc<SnapshotMounter>,
}

impl Node {
    /// Recovers from whatever the last agent left half done on the host. Blocks, but needs neither LVM nor the API
    /// server.
    pub async fn open(
        settings: NodeSettings<'_>,
        pools: Pools,
        store: Arc<dyn Store>,
        tasks: Tasks,
    ) -> Result<Arc<Self>> {
        let NodeSettings {
            name,
            installation,
            state_dir,
            snapshot_dir,
            cgroup_root,
            peer_address,
            transfer_rate,
            targets,
            replicas,
        } = settings;
        let open_records = |_| ReplicaRecords::open(name, store.clone(), state_dir.join("replicas"));
        let records = replicas.as_ref().map(open_records).transpose()?;
        // First of all, since what the last agent left may be waiting at a gate.
        if let Some(records) = records.clone() {
            Arc::new(Guard { records, cgroup_root: cgroup_root.clone() }).start(&tasks);
        }
        let freeze_notes = state_dir.join("holds");
        freeze::thaw_leftovers(&freeze_notes).await?;
        // Only after the thaw: a program may be waiting for a device that was left suspended.
        children::outwait_earlier(&state_dir.join("programs.lock"))?;

        let (scratch, pools) = (Scratch::open(state_dir.join("scratch"))?, Arc::new(pools));
        let cx = Arc::new(NodeContext {
            name: name.into(),
            installation: installation.into(),
            membership: MembershipFile::new(state_dir.join("cluster.json")),
            marks: Marks::open(state_dir.join("marks"), pools.clone(), store.clone())?,
            exports: Exports::new(scratch.directory().into()),
            history: History::open(state_dir.join("exports"))?,
            locks: Locks::default(),
            damage: DamageLog::default(),
            replicas: records.clone(),
            targets,
            store,
            tasks,
            pools,
        });
        let host = replicas.map(|settings| Arc::new(ReplicaHost::new(settings, cgroup_root.clone())));
        let legs =
            records.zip(host.clone()).map(|(records, host)| Arc::new(LegServer { cx: cx.clone(), records, host }));
        let promoter = legs.map(|legs| Arc::new(Promoter { legs }));
        let (throttle, snapshots) = (Throttle { cgroup_root }, SnapshotDir(snapshot_dir));
        let ledger = Ledger::open(state_dir.join("mounts"))?;
        let mounter = Mounter::new(&cx, ledger, scratch, throttle.clone(), snapshots.clone(), promoter.clone());
        let (ledger, unmounter, orphans) = (&mounter.ledger, &mounter.unmounter, Arc::<OrphanIndex>::default());

        let thin = Arc::new(ThinMetadata::open(state_dir.join("thin-maps"))?);
        let peer_server = Arc::new(PeerServer { cx: cx.clone(), unmounter: unmounter.clone(), thin });
        let listening = match peer_address {
            Some(address) => Some(peer_server.clone().listen(address).await?),
            None => None,
        };
        let (identity, peer) = listening.unzip();
        let fetcher = Fetcher::new(ledger.clone(), peer_server.clone(), identity, transfer_rate);

        let health = mounter.stats.health.clone();
        let reporter = Reporter {
            cx: cx.clone(),
            ledger: ledger.clone(),
            health,
            orphans: orphans.clone(),
            peer,
            replicas: host,
            topology: OnceCell::new(),
        };
        Ok(Arc::new(Self {
            keeper: promoter
                .map(|promoter| Keeper::new(promoter, &mounter, peer_server.thin.clone(), throttle.clone())),
            reconciler: Reconciler::new(&mounter, &peer_server, orphans.clone(), fetcher, throttle, freeze_notes),
            sweeper: Arc::new(Sweeper { cx: cx.clone(), unmounter: unmounter.clone(), index: orphans }),
            snapshot_mounter: Arc::new(SnapshotMounter {
                cx: cx.clone(),
                ledger: ledger.clone(),
                directory: snapshots,
            }),
            pool_keeper: Arc::new(PoolKeeper { cx: cx.clone(), ledger: ledger.clone() }),
            reporter: Arc::new(reporter),
            peer_server,
            mounter,
            cx,
        }))
    }

    /// Publishes a report that has what is damaged now.
    pub async fn report_afresh(&self) -> Result<()> {
        inspect_node(&self.cx, &self.peer_server.thin).await;
        self.reporter.publish().await
    }

    /// The UID of the cluster that the node serves, or the name that stands for one in `standalone`.
    pub async fn cluster(&self) -> Result<String> {
        Ok(self.cx.membership.refresh(&*self.cx.store).await?.current.uid)
    }

    /// Starts the parts that work by themselves.
    pub fn start(&self, orphan_grace: Duration) {
        self.keeper.iter().for_each(|keeper| keeper.clone().start());
        self.reconciler.clone().start();
        self.reporter.clone().start(self.pool_keeper.start());
        self.snapshot_mounter.clone().start();
        self.sweeper.clone().start(orphan_grace);
        self.cx.tasks.background(keep_inspecting(self.cx.clone(), self.peer_server.thin.clone()));
        let unlocker = self.mounter.unlocker.clone();
        self.cx.tasks.background(async move { unlocker.headers.follow_records().await });
        let thin = self.peer_server.thin.clone();
        self.cx.tasks.background(async move {
            if let Err(error) = thin.release_all().await {
                tracing::warn!("a thin pool's metadata snapshot is still reserved: {error}");
            }
        });
    }
}
