//! The mounter: stages, publishes and unmounts volumes for kubelet. Runs on every node.
//!
//! Each call takes its volume's lock, asks the kernel what is mounted, and only then acts, so any call can be repeated.
//! A record is read only to mount a volume itself or to publish a granted one; the rest works with the API server down.

pub mod expand;
mod first_use;
pub mod flush;
mod format;
mod fs_group;
pub mod health;
pub mod ledger;
mod local;
mod nfs;
mod nfs_sampler;
pub mod points;
mod probes;
mod publish;
pub mod request;
pub mod revocation;
pub mod sampler;
pub mod snapshot_dir;
pub mod snapshot_mounts;
mod stage;
mod stageable;
mod standing;
pub mod stats;
pub mod trim;
pub mod unmount;
pub mod volume_mounts;

use std::sync::Arc;

use self::{
    flush::Flusher, health::MountHealth, ledger::Ledger, local::LocalMounter, nfs::NfsMounter, points::Scratch,
    probes::Probes, publish::Publisher, snapshot_dir::SnapshotDir, stage::Stager, stats::Stats, unmount::Unmounter,
};
use super::{context::NodeContext, encryption::Unlocker, replicas::primary::Promoter};
use crate::storage::throttle::Throttle;

pub struct Mounter {
    pub stager: Arc<Stager>,
    pub publisher: Arc<Publisher>,
    pub unmounter: Arc<Unmounter>,
    pub stats: Stats,
    pub ledger: Arc<Ledger>,
    pub(super) unlocker: Arc<Unlocker>,
}

impl Mounter {
    pub(super) fn new(
        cx: &Arc<NodeContext>,
        ledger: Ledger,
        scratch: Scratch,
        throttle: Throttle,
        snapshots: SnapshotDir,
        promoter: Option<Arc<Promoter>>,
    ) -> Self {
        let (ledger, probes, health) = (Arc::new(ledger), Arc::<Probes>::default(), Arc::<MountHealth>::default());
        let unlocker = Arc::new(Unlocker::new(cx));
        let flusher = Flusher::start(cx, ledger.clone(), probes.clone());
        let unmounter = Arc::new(Unmounter {
            cx: cx.clone(),
            ledger: ledger.clone(),
            flusher: flusher.clone(),
            throttle: throttle.clone(),
            health: health.clone(),
            snapshots,
            unlocker: unlocker.clone(),
        });
        let stager = Arc::new(Stager {
            cx: cx.clone(),
            ledger: ledger.clone(),
            probes: probes.clone(),
            local: LocalMounter {
                cx: cx.clone(),
                ledger: ledger.clone(),
                throttle,
                unlocker: unlocker.clone(),
                promoter,
            },
            nfs: NfsMounter { ledger: ledger.clone(), probes: probes.clone(), flusher },
            unmounter: unmounter.clone(),
        });
        let publisher = Arc::new(Publisher {
            cx: cx.clone(),
            ledger: ledger.clone(),
            probes: probes.clone(),
            scratch,
            stager: stager.clone(),
            unlocker: unlocker.clone(),
            unmounter: unmounter.clone(),
        });
        let stats = Stats { cx: cx.clone(), ledger: ledger.clone(), probes, health };
        Self { stager, publisher, unmounter, stats, ledger, unlocker }
    }
}
