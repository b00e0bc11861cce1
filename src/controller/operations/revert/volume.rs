//! One volume of a revert: the passes that its agent is given, and the wait for them.

use std::time::Duration;

use kube::ResourceExt;
use tokio::time::{Instant, timeout};

use crate::{
    controller::{
        error::{ControllerError, Result},
        operations::{journal::Journal, observer::Observer},
    },
    kube::crds::operations::{Revert, RevertMember},
    model::{
        error::ModelError,
        id::VolumeId,
        intake::{Intake, Pass, Role},
        record::{Record, desired::State},
    },
    store::Store,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub(super) fn check_revertible(volume: &Record) -> Result<(), ModelError> {
    volume.check_managed("reverted")?;
    volume.check_whole().and(volume.check_not_replaced())?;
    let problem = if volume.replication().is_some() {
        "it has replicas; restore the snapshot as a new claim"
    } else if !volume.grants().is_empty() {
        "claims of other namespaces have it; restore the snapshot as a new claim"
    } else if volume.is_fenced() || volume.desired.state != State::Kept {
        "it is being moved or deleted"
    } else {
        return Ok(());
    };
    Err(ModelError::wrong_use(volume.id(), problem))
}

pub(super) struct RevertedVolume<'a> {
    pub store: &'a dyn Store,
    pub journal: &'a Journal<Revert>,
    pub member: &'a RevertMember,
}

impl RevertedVolume<'_> {
    /// Gives the volume this revert's intake, which keeps new pods from it.
    pub async fn fence(&self) -> Result<()> {
        let fence = |record: &mut Record| {
            if check_revertible(record).is_ok() {
                let intake = Intake { revert: self.journal.uid(), ..Intake::default() };
                record.edit_volume(|volume| volume.intake = Some(intake.into()));
            }
        };
        let record = self.store.amend(&self.member.volume, &fence).await?;
        if self.is_own(&record) { Ok(()) } else { Ok(check_revertible(&record)?) }
    }

    /// Has the agent confirm that no pod has the volume. None can get it afterwards.
    pub async fn confirm_unused(&self) -> Result<()> {
        self.order(Pass::new(None, Role::Fenced)).await?;
        self.await_pass().await?.map(drop).ok_or_else(|| self.not_followed())
    }

    /// Orders the volume overwritten with `snapshot`.
    pub async fn overwrite(&self, snapshot: &VolumeId) -> Result<()> {
        let (id, found) = (&self.member.volume, self.store.find(snapshot).await?);
        let size = self.store.find(id).await?.map(|volume| volume.size());
        // A thin pool can say where the volume and one of its own snapshots differ.
        let is_kin = found.is_some_and(|it| it.identity.source.as_ref() == Some(id) && Some(it.size()) == size);
        self.order(Pass { base: is_kin.then(|| id.clone()), ..Pass::new(Some(snapshot.clone()), Role::Interim) }).await
    }

    /// Fails unless the volume comes to equal the snapshot that was ordered.
    pub async fn await_overwritten(&self) -> Result<()> {
        self.await_pass().await?.map(drop).ok_or_else(|| self.not_followed())
    }

    /// Ends the intake of a volume that has been overwritten.
    pub async fn close(&self) -> Result<()> {
        self.order(Pass::new(None, Role::Last)).await?;
        self.await_pass().await.map(drop)
    }

    /// Ends the intake of a volume that nothing has been written to, which needs no agent.
    pub async fn release(&self) -> Result<()> {
        let release = |record: &mut Record| {
            if self.is_own(record) {
                record.edit_volume(|volume| volume.intake = None);
                record.status.obstacle = None;
            }
        };
        Ok(self.store.amend_if_there(&self.member.volume, &release).await?)
    }

    /// Writes `pass` into the record, unless an earlier run has.
    async fn order(&self, pass: Pass) -> Result<()> {
        // The permission to overwrite serves once, so a Revert that a restore of etcd brings back overwrites nothing.
        let permission = self.journal.creation_timestamp().map(|time| time.0.as_millisecond());
        let order = |record: &mut Record| {
            let is_ordered = record.pass().is_some_and(|it| (&it.from, it.role) == (&pass.from, pass.role));
            if !self.is_own(record) || is_ordered {
                return;
            }
            (record.status.failure, record.status.obstacle) = (None, None);
            if let Some(intake) = record.intake_mut() {
                intake.reopened_at = permission.filter(|_| pass.from.is_some()).or(intake.reopened_at);
                intake.pass = Some(pass.clone());
            }
        };
        Ok(self.store.amend_if_there(&self.member.volume, &order).await?)
    }

    /// Waits for the ordered pass. `None` if the intake has ended, or the volume is being deleted.
    pub async fn await_pass(&self) -> Result<Option<Record>> {
        let (id, limit) = (&self.member.volume, Duration::from_secs(self.journal.spec.timeout_seconds.unsigned_abs()));
        let (mut changes, mut since, mut reached) = (self.store.cache().follow(id.key()), Instant::now(), None);
        loop {
            let record = self.store.find(id).await?.filter(|record| record.is_usable() && self.is_own(record));
            let Some(record) = record else { return Ok(None) };
            if record.passes().finished().is_some() {
                return Ok(Some(record));
            }
            if let Some(fault) = record.status.failure.clone().filter(|_| record.passes().has_lost_its_source()) {
                return Err(ModelError::Reported(fault).into());
            }
            let progress = record.passes().progress().cloned().unwrap_or_default();
            self.journal.show(&progress, record.obstacle()).await?;
            if reached.replace(progress.offset) != Some(progress.offset) {
                since = Instant::now();
            } else if since.elapsed() >= limit {
                return Err(ControllerError::stalled(&record, limit));
            }
            drop(timeout(POLL_INTERVAL, changes.recv()).await);
        }
    }

    fn is_own(&self, record: &Record) -> bool {
        record.intake().is_some_and(|intake| intake.revert == self.journal.uid())
    }

    fn not_followed(&self) -> ControllerError {
        let problem = "it was deleted, or its agent would not overwrite it: upgrade that, or was etcd restored?";
        ModelError::wrong_use(&self.member.volume, problem).into()
    }
}
