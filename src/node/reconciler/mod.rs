//! The reconciler: makes this node's storage match its records. Runs on every node.
//!
//! The cache only says which record to look at. Each step is decided on a live read, under the volume's lock, and can
//! be repeated after a crash at any point. `next` makes the decision, and `docs/protocol.md` gives the order of writes.

mod allocate;
mod backup;
mod copy;
mod directory;
mod grow;
mod import;
pub mod intake;
mod lanes;
mod namesake;
mod next;
mod outcome;
mod remove;
mod revise;
mod writes;

use std::{ops::ControlFlow, path::PathBuf, sync::Arc};

use self::{
    allocate::allocate,
    backup::upload::Uploader,
    copy::Copier,
    directory::create_directory,
    import::import,
    intake::{IntakeRunner, fetch::Fetcher},
    lanes::Lanes,
    namesake::namesake_in,
    next::{Action, Creation, needs_mark, next},
    outcome::Outcome,
    remove::{CopyLists, remove},
    revise::revise,
    writes::save,
};
use super::{
    context::NodeContext,
    error::{NodeError, Result},
    mounter::{Mounter, ledger::Ledger, unmount::Unmounter},
    peer_server::PeerServer,
    sweeper::index::{OrphanIndex, Place},
};
use crate::{
    kube::error::ApiError,
    model::{
        failure::Failure,
        id::VolumeId,
        record::{Record, status::Obstacle},
        size::Bytes,
    },
    storage::{error::StorageError, throttle::Throttle},
    store::{Store, cache::Change, reconcile::reconcile_queue},
    work::{
        queue::{Queue, Requeue},
        tasks::blocking,
    },
};

pub struct Reconciler {
    cx: Arc<NodeContext>,
    ledger: Arc<Ledger>,
    unmounter: Arc<Unmounter>,
    orphans: Arc<OrphanIndex>,
    throttle: Throttle,
    copier: Copier,
    intake: IntakeRunner,
    uploader: Uploader,
    lanes: Lanes,
    copy_lists: CopyLists,
}

impl Reconciler {
    pub fn new(
        mounter: &Mounter,
        peer_server: &PeerServer,
        orphans: Arc<OrphanIndex>,
        fetcher: Fetcher,
        throttle: Throttle,
        freeze_notes: PathBuf,
    ) -> Arc<Self> {
        let (cx, ledger, unmounter) = (&peer_server.cx, mounter.ledger.clone(), mounter.unmounter.clone());
        let copier = Copier::new(cx.clone(), ledger.clone(), freeze_notes);
        let intake = IntakeRunner { cx: cx.clone(), unmounter: unmounter.clone(), fetcher };
        Arc::new(Self {
            cx: cx.clone(),
            ledger,
            unmounter,
            orphans,
            throttle,
            copier,
            intake,
            uploader: Uploader::new(cx.clone(), peer_server.thin.clone()),
            lanes: Lanes::default(),
            copy_lists: CopyLists::default(),
        })
    }

    pub fn start(self: Arc<Self>) {
        let (cx, orphans) = (self.cx.clone(), self.orphans.clone());
        // The lanes are the limit. One that all work shared would let a stuck pool starve the rest.
        let queue = reconcile_queue(&cx.tasks, usize::MAX, move |id| self.clone().reconcile_in_turn(id));
        cx.tasks.background(wake_when_wiped(cx.clone(), queue.clone()));
        let mut changes = cx.store.cache().follow_all();
        cx.tasks.background(async move {
            while let Some(Change { before, after }) = changes.recv().await {
                if after.is_none() && before.as_ref().is_some_and(|lost| !lost.is_doomed()) {
                    orphans.outdate();
                }
                // The agent's own status writes must not wake the queue, or a failure would be retried with no pause.
                let Some(record) = after.filter(|record| record.needs_agent()) else { continue };
                let is_same_work = |before: &Record| {
                    before.has_spec_of(&record)
                        && before.needs_agent()
                        && before.is_upload_due() == record.is_upload_due()
                };
                if !before.is_some_and(|before| is_same_work(&before)) {
                    queue.push(record.id().clone());
                }
            }
        });
    }

    async fn reconcile_in_turn(self: Arc<Self>, id: VolumeId) -> Result<Requeue> {
        let Some(seen) = self.cx.store.cache().find(&id) else { return Ok(Requeue::No) };
        let Some(_turn) = self.cx.tasks.until_stopping(self.lanes.enter(&seen)).await else { return Ok(Requeue::No) };
        // Boxed, so that a record which waits for its turn takes little memory.
        Box::pin(self.reconcile(id)).await
    }

    async fn reconcile(&self, id: VolumeId) -> Result<Requeue> {
        let cx = &self.cx;
        let Some(seen) = cx.store.cache().find(&id).filter(|seen| seen.needs_agent()) else { return Ok(Requeue::No) };
        let lock = match lock_name(&seen) {
            Some(name) => Some(cx.locks.acquire(&name).await?),
            None => None,
        };
        let Some(mut record) = cx.store.find(&id).await? else { return Ok(Requeue::No) };
        if record.placement.node == cx.name && record.status.obstacle == Some(Obstacle::HandedOver) {
            save(&*cx.store, &mut record, |record| record.status.obstacle = None).await?;
        }
        while record.placement.node == cx.name {
            match self.step(&mut record, lock.is_some()).await {
                Ok(ControlFlow::Continue(())) => {}
                Ok(ControlFlow::Break(requeue)) => return Ok(requeue),
                Err(NodeError::Cancelled) => return Ok(Requeue::WithBackoff),
                Err(error) => return note_obstacle(&*cx.store, &mut record, &error).await.and(Err(error)),
            }
        }
        Ok(Requeue::No)
    }

    async fn step(&self, record: &mut Record, is_locked: bool) -> Result<ControlFlow<Requeue>> {
        let mark = if needs_mark(record) { self.cx.marks.read(record.id()).await } else { Ok(None) };
        let mark = match mark {
            Ok(mark) => mark,
            // Only a creation needs the mark, so this is a failure of that creation.
            Err(error) => return fail_or_retry(&*self.cx.store, record, error).await.map(ControlFlow::Continue),
        };
        match next(record, mark.as_ref()) {
            Action::Nothing => return Ok(ControlFlow::Break(Requeue::No)),
            // The record was doomed after the cache was read. The next round takes the lock.
            Action::Remove if !is_locked => return Ok(ControlFlow::Break(Requeue::WithBackoff)),
            Action::Remove => {
                return remove(&self.cx, &self.unmounter, &self.copy_lists, record)
                    .await
                    .map(|()| ControlFlow::Break(Requeue::No));
            }
            Action::Revise if !is_locked && record.id().is_local() => {
                return Ok(ControlFlow::Break(Requeue::WithBackoff));
            }
            // An upload is long, and needs no lock. The next round runs without one, in the lane for uploads.
            Action::Upload if is_locked => return Ok(ControlFlow::Break(Requeue::WithBackoff)),
            Action::Upload => Box::pin(self.uploader.upload(record)).await?,
            Action::Revise => revise(&self.cx, &self.ledger, &self.throttle, record).await?,
            Action::RunPass => self.intake.run_pass(record).await?,
            Action::Create(creation) => return self.create(record, creation).await,
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Takes a record from Pending to Ready, or to Failed.
    async fn create(&self, record: &mut Record, creation: Creation) -> Result<ControlFlow<Requeue>> {
        let (cx, limits) = (&self.cx, record.limits());
        cx.membership.learn(&*cx.store).await;
        if record.id().is_local()
            && let Ok(pool) = cx.pools.of(record)
            && let Some(objection) = namesake_in(cx, &self.orphans, Place::Pool(&pool), record).await?
        {
            return save(&*cx.store, record, |record| record.fail(&objection)).await.map(ControlFlow::Continue);
        }
        let written = match self.make(record, creation).await {
            Ok(Outcome::Made) => {
                tracing::info!(volume = %record.id(), name = record.identity.volume_name, size = %record.size(), "created");
                save(&*cx.store, record, |record| record.mark_ready(limits)).await
            }
            Ok(Outcome::Later) => return Ok(ControlFlow::Break(Requeue::WithBackoff)),
            Ok(Outcome::Refused(refusal)) => save(&*cx.store, record, |record| record.fail(&refusal)).await,
            Err(error) => fail_or_retry(&*cx.store, record, error).await,
        };
        written.map(ControlFlow::Continue)
    }

    async fn make(&self, record: &mut Record, creation: Creation) -> Result<Outcome> {
        let (throttle, limits) = (self.throttle.clone(), record.limits());
        if !limits.is_empty() {
            blocking(move || throttle.check(&limits)).await?;
        }
        match creation {
            Creation::Allocate(content) => allocate(&self.cx, record, content).await,
            Creation::Import(origin) => import(&self.cx, record, &origin).await,
            Creation::Directory(directory) => create_directory(&self.cx, &self.orphans, record, directory).await,
            Creation::Copy { source, content, first } => self.copier.copy(record, &source, content, first).await,
            Creation::RemoteCopy(content) => self.intake.copy_from_other_pool(record, content).await,
        }
    }
}

/// Queues the records that wait for a wipe, whenever one has ended.
async fn wake_when_wiped(cx: Arc<NodeContext>, queue: Queue<VolumeId>) {
    let (mut reports, mut before) = (cx.pools.reports(), Bytes(0));
    while reports.changed().await.is_ok() {
        let wiping = reports.borrow_and_update().iter().filter_map(|pool| pool.wiping).sum();
        if wiping < std::mem::replace(&mut before, wiping) {
            for record in cx.store.cache().select(|record| record.status.obstacle == Some(Obstacle::Wiping)) {
                queue.push(record.id().clone());
            }
        }
    }
}

/// The lock to hold while working on `record`.
fn lock_name(record: &Record) -> Option<String> {
    match &record.identity.group {
        // Of a directory's work only the removal touches mounts. The rest may hang on a dead server, and must not make
        // pods wait.
        _ if !record.id().is_local() && !record.is_doomed() => None,
        _ if record.is_upload_due() && !record.needs_revision() => None,
        // The members of a group write each other's records until their snapshots are taken.
        Some(group) if record.status.cut_at.is_none() => Some(group.id.clone()),
        _ => Some(record.id().to_string()),
    }
}

/// Gives up on a creation that has touched no storage. Otherwise returns `error`, and the creation is tried again.
async fn fail_or_retry(store: &dyn Store, record: &mut Record, error: NodeError) -> Result<()> {
    if record.status.allocation.is_some() || error.is_transient() {
        return Err(error);
    }
    save(store, record, |record| record.fail(&error)).await
}

/// Writes into the record what holds up the work, unless the trouble is with writing records.
async fn note_obstacle(store: &dyn Store, record: &mut Record, error: &NodeError) -> Result<()> {
    let obstacle = Some(match error {
        NodeError::Storage(StorageError::Wiping { .. }) => Obstacle::Wiping,
        error => error.to_string().into(),
    });
    let is_about_records = error.is_conflict() || matches!(error, NodeError::Api(ApiError::Failed { .. }));
    if is_about_records || record.status.obstacle == obstacle {
        return Ok(());
    }
    save(store, record, |record| record.status.obstacle = obstacle).await
}
