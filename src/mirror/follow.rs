//! Takes a mirror's record through its passes and checkpoints.

use chrono::DateTime;
use croner::Cron;

use super::{
    Mirrors,
    next::{Next, next},
};
use crate::{
    host::clock,
    model::{
        error::{Error, Reason, Result},
        id::VolumeId,
        intake::{Intake, Mirror, Pass, Role, new_snapshot_id, parse_rate},
        record::{Record, Storage},
        size::Bytes,
    },
    store::mirrors::MirrorRelationshipSpec,
};

const DEFAULT_SCHEDULE: &str = "*/5 * * * *";

/// A relationship's settings, checked.
pub struct Terms<'a> {
    remote: &'a str,
    schedule: Cron,
    rate: Option<Bytes>,
}

impl<'a> Terms<'a> {
    pub fn of(spec: &'a MirrorRelationshipSpec) -> Result<Self> {
        if spec.local() == spec.remote() {
            return Err(Error::invalid("volumeMappings", "a claim cannot mirror itself"));
        }
        let schedule = spec.replication_schedule.as_deref().unwrap_or(DEFAULT_SCHEDULE).parse();
        let rate = spec.bandwidth_limit.as_deref().map(parse_rate).transpose();
        Ok(Self {
            remote: spec.remote(),
            schedule: schedule.map_err(|error| Error::invalid("replicationSchedule", error))?,
            rate: rate.map_err(|problem| Error::invalid("bandwidthLimit", problem))?,
        })
    }

    /// A mirror that has had no transfer is due at once.
    fn due_after(&self, pass: Option<&Pass>) -> Result<i64> {
        pass.filter(|pass| pass.from.is_some()).map_or(Ok(0), |last| self.next_after(last.as_of))
    }

    fn next_after(&self, time: i64) -> Result<i64> {
        let next = self.schedule.find_next_occurrence(&DateTime::from_timestamp(time, 0).unwrap_or_default(), false);
        next.map(|time| time.timestamp()).map_err(|error| Error::invalid("replicationSchedule", error))
    }
}

impl Mirrors {
    /// Goes as far as it can, and gives the time at which a transfer is next due, if none is running.
    /// A promotion that has something to return to needs no `terms`, and never waits for the source.
    pub(super) async fn follow(
        &self,
        record: &mut Record,
        terms: Result<Terms<'_>>,
        promote: bool,
    ) -> Result<Option<i64>> {
        if let Next::Order(pass) = next(record, promote) {
            let order = |record: &mut Record| {
                record.order(*pass);
                record.spec.intake.iter_mut().for_each(|intake| intake.rate = None);
            };
            return self.change(record, order).await.map(|()| None);
        }
        if record.pass().is_some_and(|pass| pass.role == Role::Last) {
            if !record.has_lost_its_source() {
                return Ok(None);
            }
            if promote {
                return Err(Error::wrong_use(
                    record.id(),
                    "its last whole snapshot is gone; set established to fill it again",
                ));
            }
            let forget = |record: &mut Record| {
                if let Some(mirror) = record.spec.intake.as_mut().and_then(|intake| intake.mirror.as_mut()) {
                    mirror.whole = None;
                }
            };
            self.change(record, forget).await?;
        }
        let terms = terms?;
        self.change(record, |record| record.spec.intake.iter_mut().for_each(|intake| intake.rate = terms.rate)).await?;
        loop {
            match next(record, promote) {
                Next::Order(_) => return Ok(Some(0)),
                Next::Wait if !record.has_lost_its_source() && !self.is_left_behind(record, &terms).await => {
                    return Ok(None);
                }
                Next::Open => {
                    if let Some(due) = self.open(record, &terms).await? {
                        return Ok(Some(due));
                    }
                }
                Next::Checkpoint(id) => self.keep_whole(record, id).await?,
                Next::Rest
                    if let due = terms.due_after(record.pass())?
                        && due > clock::now() =>
                {
                    return Ok(Some(due));
                }
                Next::Rest | Next::Wait => self.order_transfer(record, &terms).await?,
            }
        }
    }

    /// Fences a volume that pods have had. Its data is its first checkpoint, and stays until a transfer has ended.
    pub(super) async fn reopen(&self, record: &mut Record, terms: &Terms<'_>, mirror: Mirror) -> Result<()> {
        record.check_managed("a mirror")?;
        let (remote_uid, _) = self.source_of(record, &mirror.relationship.namespace, terms).await?;
        let (as_of, checkpoint) = (clock::now(), Some(new_snapshot_id()));
        let intake = Intake {
            pass: Some(Pass { as_of, checkpoint, ..Pass::new(None, Role::Interim) }),
            rate: terms.rate,
            reopened_at: Some(clock::now_in_millis()),
            mirror: Some(Mirror { remote_uid, as_of, ..mirror }),
        };
        self.change(record, |record| record.spec.intake = Some(intake.into())).await
    }

    /// A source that cannot be cut in time is held up by each try, so the next one waits for the schedule.
    async fn open(&self, record: &mut Record, terms: &Terms<'_>) -> Result<Option<i64>> {
        let (as_of, next_time) = (record.pass().map_or(0, |pass| pass.as_of), terms.next_after(clock::now())?);
        let postpone = |record: &mut Record| {
            if let Some(pass) = record.spec.intake.as_mut().and_then(|intake| intake.pass.as_mut()) {
                pass.as_of = next_time;
            }
        };
        if as_of > clock::now() {
            return self.change(record, postpone).await.map(|()| Some(next_time));
        }
        match self.provisioner.open_pass(record.clone()).await {
            Ok(opened) => *record = opened,
            // The source may have been moved.
            Err(Error::NoSuchVolume(_)) => self.order_transfer(record, terms).await?,
            Err(Error::Reported(fault)) if fault.reason == Reason::Refused => {
                let note = |record: &mut Record| {
                    postpone(record);
                    record.status.obstacle = Some(fault.message);
                };
                self.change(record, note).await?;
            }
            Err(error) => return Err(error),
        }
        Ok(None)
    }

    /// Its pass is stuck on a snapshot of a volume that a move has since replaced, and whose node may be gone for good.
    async fn is_left_behind(&self, record: &Record, terms: &Terms<'_>) -> bool {
        let from = record.pass().and_then(|pass| pass.from.as_ref()).filter(|_| record.status.obstacle.is_some());
        let read = from.and_then(|from| self.store.cache().get(from.key())?.spec.source.clone());
        let (Some(read), Some(mirror)) = (read, record.mirror()) else { return false };
        let source = self.source_of(record, &mirror.relationship.namespace, terms).await;
        source.is_ok_and(|(uid, source)| uid == mirror.remote_uid && source != read)
    }

    async fn order_transfer(&self, record: &mut Record, terms: &Terms<'_>) -> Result<()> {
        let mirror = record.mirror().cloned().unwrap_or_default();
        let (uid, source) = self.source_of(record, &mirror.relationship.namespace, terms).await?;
        if uid != mirror.remote_uid {
            let problem = format!(
                "claim {} has been made anew, and may be empty; promote this one, and reestablish it to follow that",
                terms.remote
            );
            return Err(Error::wrong_use(record.id(), problem));
        }
        let (as_of, checkpoint) = (clock::now(), Some(new_snapshot_id()));
        let pass = Pass { as_of, checkpoint, ..Pass::through_snapshot(&source, Role::Interim) };
        self.change(record, |record| record.order(pass)).await
    }

    async fn source_of(&self, record: &Record, namespace: &str, terms: &Terms<'_>) -> Result<(String, VolumeId)> {
        let (uid, id) = self.tenants.volume_to_mirror(namespace, terms.remote).await?;
        let source = self.provisioner.get(&id.to_string()).await?;
        source.check_managed("copied").and(source.check_whole())?;
        match (&source.spec.storage, &record.spec.storage) {
            (Storage::Local { content, .. }, Storage::Local { content: own, .. }) if content == own => Ok((uid, id)),
            _ => {
                Err(Error::invalid("volumeMappings", "the two claims differ in their filesystem or their volume mode"))
            }
        }
    }

    async fn keep_whole(&self, record: &mut Record, checkpoint: VolumeId) -> Result<()> {
        self.provisioner.make_checkpoint(&checkpoint, record.id()).await?;
        let keep = |record: &mut Record| {
            let Some(Intake { pass: Some(pass), mirror: Some(mirror), .. }) = record.spec.intake.as_deref_mut() else {
                return;
            };
            (mirror.whole, mirror.as_of, pass.base) = (Some(checkpoint), pass.as_of, None);
            mirror.is_own_data = pass.from.is_none();
        };
        self.change(record, keep).await
    }

    /// It lands only on the record that was decided on.
    async fn change(&self, record: &mut Record, change: impl FnOnce(&mut Record)) -> Result<()> {
        let changed = record.with(change);
        if changed != *record {
            *record = self.store.update(&changed).await?;
        }
        Ok(())
    }
}
