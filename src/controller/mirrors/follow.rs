//! Takes a mirror's record through its passes and checkpoints.

use chrono::DateTime;
use croner::Cron;

use super::{
    Mirrors, RETRY,
    next::{Next, next},
    round::{Delay, unkept},
    together::namespace_of,
};
use crate::{
    controller::{
        error::{ControllerError, Result},
        provision::{
            helpers::{make_checkpoint, open_round},
            query::get_volume,
        },
    },
    kube::crds::mirrors::{MirrorRelationshipSpec, MirrorState},
    model::{
        error::ModelError,
        failure::{Failure, Reason},
        intake::{Intake, Mirror, Pass, Role, new_snapshot_id, parse_rate},
        record::{Record, placement::Storage},
        size::Bytes,
    },
    work::clock,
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
            return Err(ModelError::invalid("volumeMappings", "a claim cannot mirror itself").into());
        }
        let schedule = spec.replication_schedule.as_deref().unwrap_or(DEFAULT_SCHEDULE).parse();
        let rate = spec.bandwidth_limit.as_deref().map(parse_rate).transpose();
        Ok(Self {
            remote: spec.remote(),
            schedule: schedule.map_err(|error| ModelError::invalid("replicationSchedule", error))?,
            rate: rate.map_err(|problem| ModelError::invalid("bandwidthLimit", problem))?,
        })
    }

    /// A mirror that has had no transfer is due at once.
    fn due_after(&self, pass: Option<&Pass>) -> Result<i64> {
        pass.filter(|pass| pass.from.is_some()).map_or(Ok(0), |last| self.next_after(last.as_of))
    }

    fn next_after(&self, time: i64) -> Result<i64> {
        let next = self.schedule.find_next_occurrence(&DateTime::from_timestamp(time, 0).unwrap_or_default(), false);
        Ok(next.map(|time| time.timestamp()).map_err(|error| ModelError::invalid("replicationSchedule", error))?)
    }
}

/// What a relationship asks for. Unlike its `Terms`, this cannot be invalid.
#[derive(Clone, Copy, Default)]
pub struct Goal {
    pub promote: bool,
    pub force: bool,
    pub independent: bool,
}

impl Goal {
    pub fn of(spec: &MirrorRelationshipSpec) -> Self {
        Self {
            promote: spec.state == MirrorState::Promoted,
            force: spec.force == Some(true),
            independent: spec.independent == Some(true),
        }
    }
}

/// What is left to do once a decision has been written, and the namespace's lock released.
enum Work {
    Checkpoint(Vec<Record>),
    /// Cut the snapshots that these mirrors' passes read.
    Cut(Vec<Record>),
    DecideAgain,
    /// Until the next transfer is due, or with no time until an agent has moved on.
    Pause(Option<i64>),
}

impl Mirrors {
    /// Goes as far as it can, and gives the time at which to look again, unless an agent's write will say when.
    /// A promotion that has something to return to needs no `terms`.
    pub(super) async fn follow(
        &self,
        record: &mut Record,
        terms: Result<Terms<'_>>,
        goal: Goal,
    ) -> Result<Option<i64>> {
        if goal.promote && Box::pin(self.promote(record, goal)).await? {
            return Ok(Some(clock::now() + RETRY));
        }
        if record.passes().has_role(Role::Fenced) {
            let _turn = self.lock(&namespace_of(record)).await?;
            self.call_off(record).await?;
        }
        if record.passes().has_role(Role::Last) {
            if !record.passes().has_lost_its_source() {
                return Ok(None);
            }
            if goal.promote {
                return Err(ModelError::wrong_use(
                    record.id(),
                    "its last whole snapshot is gone; set established to fill it again",
                )
                .into());
            }
            self.change(record, |record| record.mirror_mut().into_iter().for_each(|mirror| mirror.whole = None))
                .await?;
        }
        let terms = terms?;
        self.change(record, |record| record.intake_mut().into_iter().for_each(|intake| intake.rate = terms.rate))
            .await?;
        loop {
            match Box::pin(self.decide(record, &terms, goal)).await? {
                Work::Checkpoint(mirrors) => self.keep_whole(mirrors).await?,
                Work::Cut(mirrors) => {
                    if let Some(due) = Box::pin(self.open(record, &mirrors, &terms, goal)).await? {
                        return Ok(Some(due));
                    }
                }
                Work::DecideAgain => {}
                Work::Pause(due) => return Ok(due),
            }
        }
    }

    async fn decide(&self, record: &mut Record, terms: &Terms<'_>, goal: Goal) -> Result<Work> {
        let _turn = self.lock(&namespace_of(record)).await?;
        let round = self.settle(record, goal.independent).await?;
        match next(record, goal.promote) {
            _ if record.mirror().is_none() => return Ok(Work::Pause(None)),
            Next::Order(_) => return Ok(Work::Pause(Some(0))),
            Next::Checkpoint(_) => return Ok(Work::Checkpoint(vec![record.clone()])),
            _ => self.check_not_held(record, goal).await?,
        }
        if round.is_under_way() && !self.is_left_behind(record, terms).await {
            return round.uncut(record).map(|uncut| uncut.map_or(Work::Pause(None), Work::Cut));
        }
        if record.passes().committed().is_some()
            && let due = terms.due_after(record.pass())?
            && due > clock::now()
        {
            return Ok(Work::Pause(Some(due)));
        }
        self.order_transfer(record, terms, goal, None).await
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
        self.change(record, |record| record.edit_volume(|volume| volume.intake = Some(intake.into()))).await
    }

    /// A source that cannot be cut in time is held up by each try, so the next one waits for the schedule.
    async fn open(
        &self,
        record: &mut Record,
        mirrors: &[Record],
        terms: &Terms<'_>,
        goal: Goal,
    ) -> Result<Option<i64>> {
        let Some(pass) = record.pass().cloned() else { return Ok(None) };
        let next_time = terms.next_after(clock::now())?;
        if pass.as_of > clock::now() {
            // The schedule may have changed since.
            let due = pass.as_of.min(next_time);
            let postpone = |record: &mut Record| record.pass_mut().into_iter().for_each(|pass| pass.as_of = due);
            return self.change(record, postpone).await.map(|()| Some(due));
        }
        let error = match open_round(&*self.store, mirrors, pass.as_of).await {
            Err(error) if !error.is_transient() => error,
            opened => return opened.map(|()| None),
        };
        let delay = match &error {
            ControllerError::Model(ModelError::Reported(fault)) if fault.reason == Reason::Refused => {
                Some((next_time, fault.message.clone()))
            }
            // The source may have been moved.
            ControllerError::Model(ModelError::NoSuchVolume(_)) => None,
            _ if mirrors.len() > 1 => Some((clock::now() + 3 * RETRY, error.to_string())),
            _ => return Err(error),
        };
        // A group that has lost a member cannot be completed, so the next try gets new snapshots.
        let _turn = self.lock(&namespace_of(record)).await?;
        self.settle(record, goal.independent).await?;
        if record.pass().is_some_and(|ordered| ordered.token == pass.token) {
            self.order_transfer(record, terms, goal, delay).await?;
        }
        Ok(None)
    }

    /// Its pass is stuck on a snapshot of a volume that a move has since replaced, and whose node may be gone for good.
    async fn is_left_behind(&self, record: &Record, terms: &Terms<'_>) -> bool {
        let from = record.pass().and_then(|pass| pass.from.as_ref()).filter(|_| record.status.obstacle.is_some());
        let read = from.and_then(|from| self.store.cache().get(from.key())?.identity.source.clone());
        let (Some(read), Some(mirror)) = (read, record.mirror()) else { return false };
        let source = self.source_of(record, &mirror.relationship.namespace, terms).await;
        source.is_ok_and(|(uid, source)| uid == mirror.remote_uid && *source.id() != read)
    }

    async fn order_transfer(
        &self,
        record: &Record,
        terms: &Terms<'_>,
        goal: Goal,
        delay: Option<Delay>,
    ) -> Result<Work> {
        let mirror = record.mirror().cloned().unwrap_or_default();
        let (uid, source) = self.source_of(record, &mirror.relationship.namespace, terms).await?;
        if uid != mirror.remote_uid {
            let problem = format!(
                "claim {} has been made anew, and may be empty; promote this one, and reestablish it to follow that",
                terms.remote
            );
            return Err(ModelError::wrong_use(record.id(), problem).into());
        }
        let members = self.gather(record, &source, Role::Interim, goal).await?;
        match unkept(&members) {
            Some(mirrors) => Ok(Work::Checkpoint(mirrors)),
            None => self.order_round(members, delay).await.map(|()| Work::DecideAgain),
        }
    }

    async fn source_of(&self, record: &Record, namespace: &str, terms: &Terms<'_>) -> Result<(String, Record)> {
        let (uid, id) = self.tenants.volume_to_mirror(namespace, terms.remote).await?;
        let source = get_volume(&*self.store, &id.to_string()).await?;
        source.check_managed("copied").and(source.check_whole())?;
        match (&source.placement.storage, &record.placement.storage) {
            (Storage::Local { content, .. }, Storage::Local { content: own, .. }) if content == own => {
                Ok((uid, source))
            }
            _ => Err(ModelError::invalid(
                "volumeMappings",
                "the two claims differ in their filesystem or their volume mode",
            )
            .into()),
        }
    }

    pub(super) async fn keep_whole(&self, mirrors: Vec<Record>) -> Result<()> {
        for mut record in mirrors {
            let Next::Checkpoint(checkpoint) = next(&record, false) else { continue };
            make_checkpoint(&*self.store, &checkpoint, record.id()).await?;
            let keep = |record: &mut Record| {
                let Some(Intake { pass: Some(pass), mirror: Some(mirror), .. }) = record.intake_mut() else {
                    return;
                };
                (mirror.whole, mirror.as_of, pass.base) = (Some(checkpoint), pass.as_of, None);
                mirror.is_own_data = pass.from.is_none();
            };
            self.change(&mut record, keep).await?;
        }
        Ok(())
    }

    /// It lands only on the record that was decided on.
    pub(super) async fn change(&self, record: &mut Record, change: impl FnOnce(&mut Record)) -> Result<()> {
        let changed = record.with(change);
        if changed != *record {
            *record = self.store.update(&changed).await?;
        }
        Ok(())
    }
}
