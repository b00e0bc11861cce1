//! The passes that fill a move's copy.
//!
//! A source whose pool tracks changes is read through snapshots, which leaves little to copy once the pods have
//! stopped. Any other source, or one with no room for a snapshot, is read while pods write to it, and compared in full
//! once they have stopped.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{fence::check_movable, volume_move::VolumeMove};
use crate::{
    controller::{
        error::{ControllerError, Result},
        operations::observer::Observer,
        provision::{helpers::open_pass, query::get_volume},
    },
    kube::crds::operations::MoveStep,
    model::{
        claim::Tenure,
        error::ModelError,
        failure::{Failure, Reason},
        id::VolumeId,
        intake::{Intake, Mirror, Pass, Role, new_snapshot_id},
        record::{
            Record,
            identity::Identity,
            placement::{Placement, Storage},
        },
        size::Bytes,
        size_range::SizeRange,
    },
    store::{Store, cache::Change},
};

/// After a pass that has taken longer, another catches up with what was written meanwhile.
const SHORT_PASS: Duration = Duration::from_secs(10);
/// A pass that has read less has spent its time on its snapshot, and the next would be no quicker.
const SMALL_PASS: Bytes = Bytes::mib(16);
const MAX_CATCH_UPS: usize = 3;
const TOOK_OVER: &str = "it took over from its source once, and may be the only copy; if etcd was restored, run \
                         --abort, which keeps it, and then `cistern recover`";
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Orders the passes of a copy, and waits for the agents to run them.
pub struct Copier<'a> {
    pub store: &'a dyn Store,
    /// The most bytes a second, while the source's pods run.
    pub rate: Option<Bytes>,
    /// How long a pass may go without progress.
    pub stall_timeout: Duration,
}

impl Copier<'_> {
    /// Creates the copy and fills it while the source's pods run, until little is left to copy.
    pub(super) async fn copy_bulk(&self, moving: &VolumeMove) -> Result<()> {
        let source = get_volume(self.store, &moving.journal.spec.source.to_string()).await?;
        check_movable(&source)?;
        moving.say("copying it while its pods run").await?;
        let copy = self.make_copy(moving, &source).await?;
        let mut has_snapshots = self.tracks_changes(&source) && source.mirror().is_none();
        if copy.passes().due().is_some_and(|pass| pass.from.is_some()) {
            self.await_pass(moving).await?;
        } else if copy.passes().finished().is_none_or(|pass| pass.from.is_none()) {
            has_snapshots = self.pass_over(moving, has_snapshots, false).await?;
        }
        for round in 0..=MAX_CATCH_UPS {
            if !has_snapshots {
                break;
            }
            moving.say(if round == 0 { "verifying the copy" } else { "catching up" }).await?;
            let start = Instant::now();
            has_snapshots = self.pass_over(moving, true, round == 0).await?;
            let read = self.record(copy.id()).await?.passes().progress().map(|progress| progress.read);
            if start.elapsed() < SHORT_PASS || read.is_some_and(|read| read < SMALL_PASS) {
                break;
            }
        }
        Ok(())
    }

    /// Runs one interim pass, and returns whether it read a snapshot. `compare` reads everything, and not only the
    /// changes.
    async fn pass_over(&self, moving: &VolumeMove, through_snapshot: bool, compare: bool) -> Result<bool> {
        let (source, copy) = (&moving.journal.spec.source, &moving.journal.spec.copy);
        if through_snapshot {
            self.order(copy, &Pass::through_snapshot(source, Role::Interim), compare).await?;
            match self.await_pass(moving).await {
                Err(error) if error.reason() == Reason::Exhausted => {
                    moving.say(&format!("going on without a snapshot, since {error}")).await?;
                }
                passed => return passed.map(|_| true),
            }
        }
        self.order(copy, &Pass::new(Some(source.clone()), Role::Interim), true).await?;
        self.await_pass(moving).await.map(|_| false)
    }

    /// Runs the pass that reads the fenced source, after its pods have stopped.
    pub(super) async fn copy_last_changes(&self, moving: &VolumeMove) -> Result<()> {
        let (source, copy) = (&moving.journal.spec.source, &moving.journal.spec.copy);
        moving.say("copying the last changes").await?;
        if self.record(copy).await?.pass().is_none_or(|pass| pass.role != Role::Fenced) {
            let source = self.record(source).await?;
            self.order(copy, &last_changes_of(&source), source.mirror().is_some()).await?;
        }
        match self.await_pass(moving).await?.passes().finished() {
            Some(pass) if pass.role == Role::Fenced => Ok(()),
            _ => Err(ControllerError::Superseded("the copy".into())),
        }
    }

    /// Ends the copy's intake, so that pods can mount it. The copy of a mirror becomes that mirror instead.
    pub(super) async fn close_copy(&self, moving: &VolumeMove) -> Result<Record> {
        let (id, last) = (&moving.journal.spec.copy, Pass::new(None, Role::Last));
        let mut copy = self.record(id).await?;
        match copy.pass().map(|pass| pass.role) {
            Some(Role::Fenced) if copy.passes().finished().is_some() => {
                let (source, checkpoint) = (self.store.find(&moving.journal.spec.source).await?, new_snapshot_id());
                let close = |copy: &mut Record| {
                    if let Some(source) = &source {
                        take_details(copy, source);
                    }
                    match (source.as_ref().and_then(Record::mirror), copy.intake_mut()) {
                        (Some(mirror), Some(Intake { pass: Some(pass), mirror: own, .. })) => {
                            (pass.role, pass.checkpoint) = (Role::Interim, Some(checkpoint.clone()));
                            *own =
                                Some(Mirror { whole: None, is_own_data: false, as_of: pass.as_of, ..mirror.clone() });
                        }
                        _ => copy.order(last.clone()),
                    }
                };
                copy = self.store.amend(id, &close).await?;
            }
            Some(Role::Last) => {}
            _ if copy.intake().is_none() || copy.mirror().is_some() => {}
            _ => return Err(ModelError::wrong_use(id, "its last changes have not been copied").into()),
        }
        if copy.mirror().is_none() {
            copy = self.await_pass(moving).await?;
            copy.check_whole()?;
        }
        Ok(copy)
    }

    /// Creates the copy's record, unless an earlier run has, and waits for its storage.
    async fn make_copy(&self, moving: &VolumeMove, source: &Record) -> Result<Record> {
        let (journal, id) = (&moving.journal.spec, &moving.journal.spec.copy);
        let Storage::Local { content, .. } = source.placement.storage else {
            return Err(ModelError::wrong_use(id, "it is not local").into());
        };
        let mut changes = self.store.cache().follow(id.key());
        if self.store.find(id).await?.is_none() {
            let pass = Some(Pass { fresh: true, ..Pass::new(None, Role::Interim) });
            let size = SizeRange { required: source.size(), limit: None };
            let storage = Storage::Local { pool: Some(journal.pool.clone()), content };
            let identity = Identity { volume_id: id.clone(), source: None, ..source.identity.clone() };
            let mut copy = Record::new(identity, Placement { node: journal.to.clone(), storage }, size);
            copy.desired.tenure = Tenure { retain: false, ..source.desired.tenure };
            copy.desired.tenant.clone_from(&source.desired.tenant);
            copy.edit_volume(|volume| volume.intake = Some(Intake { pass, ..Intake::default() }.into()));
            take_details(&mut copy, source);
            self.store.insert(copy).await?;
        }
        // A record that fails is soon gone, so its reason is taken from the watch.
        let made = async {
            while !self.store.find(id).await?.is_some_and(|copy| copy.is_usable()) {
                if let Some(Change { after: Some(copy), .. }) = changes.recv().await
                    && let Some(fault) = copy.status.failure.clone()
                {
                    return Err(ModelError::Reported(fault).into());
                }
            }
            Ok::<_, ControllerError>(())
        };
        timeout(self.stall_timeout, made)
            .await
            .map_err(|_| ModelError::Waiting(format!("the agent on node {}", journal.to)))??;
        let limit_rate = |copy: &mut Record| {
            if let Some(intake) = copy.intake_mut() {
                intake.rate = self.rate;
            }
        };
        Ok(self.store.amend(id, &limit_rate).await?)
    }

    /// Writes `pass` into the copy's record. Fails if another run has taken the copy past its interim passes.
    async fn order(&self, copy: &VolumeId, pass: &Pass, compare: bool) -> Result<()> {
        let order = |copy: &mut Record| {
            if copy.pass().is_some_and(|ordered| ordered.role != Role::Interim) {
                return;
            }
            copy.order(pass.clone());
            if let Some(Intake { pass: Some(pass), rate, .. }) = copy.intake_mut() {
                pass.base = pass.base.take().filter(|_| !compare);
                // With the pods stopped, nothing is gained by going slowly.
                *rate = self.rate.filter(|_| pass.role == Role::Interim);
            }
        };
        match self.store.amend(copy, &order).await?.pass() {
            Some(ordered) if ordered.token == pass.token => Ok(()),
            Some(_) => Err(ControllerError::Superseded("the copy, which another run has,".into())),
            None => Err(ModelError::wrong_use(copy, TOOK_OVER).into()),
        }
    }

    /// Waits for the ordered pass to finish. Fails once the pass has made no progress for `stall_timeout`, or its source
    /// has gone.
    async fn await_pass(&self, moving: &VolumeMove) -> Result<Record> {
        let (id, limit) = (&moving.journal.spec.copy, self.stall_timeout);
        let (mut changes, mut since, mut reached) = (self.store.cache().follow(id.key()), Instant::now(), None);
        loop {
            let attempt = async { open_pass(self.store, self.record(id).await?).await };
            let stall = match Box::pin(attempt).await {
                Ok(copy) if copy.passes().finished().is_some() || copy.intake().is_none() => return Ok(copy),
                Ok(copy) => {
                    let (source, progress) = (&moving.journal.spec.source, copy.passes().progress());
                    if moving.step() < MoveStep::Switch && self.store.cache().find(source).is_none() {
                        self.record(source).await?;
                    }
                    let progress = progress.cloned().unwrap_or_default();
                    moving.journal.show(&progress, copy.obstacle()).await?;
                    if reached.replace(progress.offset) != Some(progress.offset) {
                        since = Instant::now();
                    }
                    ControllerError::stalled(&copy, limit)
                }
                Err(error) if error.is_transient() => {
                    moving.journal.check_not_cancelled().await?;
                    ControllerError::Stalled { obstacle: error.to_string(), limit }
                }
                Err(error) => return Err(error),
            };
            if since.elapsed() >= limit {
                return Err(stall);
            }
            drop(timeout(POLL_INTERVAL, changes.recv()).await);
        }
    }

    async fn record(&self, id: &VolumeId) -> Result<Record> {
        get_volume(self.store, &id.to_string()).await
    }

    fn tracks_changes(&self, source: &Record) -> bool {
        let home = self.store.nodes().report(&source.placement.node);
        home.is_some_and(|report| report.pool(source.pool()).is_some_and(|pool| pool.tracks_changes))
    }
}

/// A mirror may be in the middle of a transfer, and gives what its promotion would.
fn last_changes_of(source: &Record) -> Pass {
    let (from, as_of) = match (source.mirror(), source.passes().committed()) {
        (Some(Mirror { whole: Some(whole), as_of, .. }), None) => (whole, *as_of),
        (_, committed) => (source.id(), committed.map_or(0, |pass| pass.as_of)),
    };
    Pass { as_of, ..Pass::new(Some(from.clone()), Role::Fenced) }
}

/// Gives the copy what can change in the source's record while it is being copied.
fn take_details(copy: &mut Record, source: &Record) {
    copy.identity.settings.inherit_policies(&source.identity.settings);
    copy.edit_volume(|volume| {
        volume.limits = source.limits();
        volume.replaced_by = source.replaced_by().into();
        volume.last_backup = source.last_backup().cloned().map(Box::new);
        volume.annotations = source.seen_annotations().cloned();
    });
}
