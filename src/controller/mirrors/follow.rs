//! Takes a mirror's record through its passes and checkpoints.

use super::{
    agenda::RETRY_SECONDS,
    checkpoint::take_checkpoints,
    locks::NamespaceLocks,
    next::{Next, next},
    promote::Promoter,
    records::{namespace_of, update_record},
    replacement::check_not_held,
    round::{Delay, cancel_promotion, gather, needing_checkpoint, order_round, settle},
    terms::{Goal, Terms},
};
use crate::{
    controller::{
        error::{ControllerError, Result},
        provision::{helpers::open_round, query::get_volume, sources::volume_to_mirror},
    },
    kube::{claims::Claims, error::ApiError},
    model::{
        error::ModelError,
        failure::{Failure, Reason},
        intake::{Intake, Mirror, Pass, Role, new_snapshot_id},
        record::{Record, placement::Storage},
    },
    store::Store,
    work::clock,
};

/// What is left to do once a decision has been written, and the namespace's lock released.
enum Work {
    Checkpoint(Vec<Record>),
    /// Take the snapshots that these mirrors' passes read.
    Snapshot(Vec<Record>),
    DecideAgain,
    /// Wait until the next transfer is due, or with no time, until an agent has moved on.
    Pause(Option<i64>),
}

pub struct Follower<'a> {
    pub store: &'a dyn Store,
    pub claims: &'a Claims,
    pub locks: &'a NamespaceLocks,
}

impl Follower<'_> {
    /// Advances the mirror as far as it can go. Returns the time at which to look again, or `None` if an agent's write
    /// will say when. A promotion that has a checkpoint to return to succeeds even if `terms` is an error.
    pub async fn follow(
        &self,
        record: &mut Record,
        terms: Result<Terms<'_>, ModelError>,
        goal: Goal,
    ) -> Result<Option<i64>> {
        let promoter = Promoter { store: self.store, claims: self.claims, locks: self.locks };
        if goal.promote && Box::pin(promoter.promote(record, goal)).await? {
            return Ok(Some(clock::now() + RETRY_SECONDS));
        }
        if record.passes().has_role(Role::Fenced) {
            let _lock = self.locks.acquire(&namespace_of(record)).await?;
            cancel_promotion(self.store, record).await?;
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
            update_record(self.store, record, |record| {
                if let Some(mirror) = record.mirror_mut() {
                    mirror.whole = None;
                }
            })
            .await?;
        }
        let terms = terms?;
        update_record(self.store, record, |record| {
            if let Some(intake) = record.intake_mut() {
                intake.rate = terms.rate;
            }
        })
        .await?;
        loop {
            match Box::pin(self.decide(record, &terms, goal)).await? {
                Work::Checkpoint(mirrors) => take_checkpoints(self.store, mirrors).await?,
                Work::Snapshot(mirrors) => {
                    if let Some(due) = Box::pin(self.take_snapshots(record, &mirrors, &terms, goal)).await? {
                        return Ok(Some(due));
                    }
                }
                Work::DecideAgain => {}
                Work::Pause(due) => return Ok(due),
            }
        }
    }

    async fn decide(&self, record: &mut Record, terms: &Terms<'_>, goal: Goal) -> Result<Work> {
        let _lock = self.locks.acquire(&namespace_of(record)).await?;
        let round = settle(self.store, record, goal.independent).await?;
        match next(record, goal.promote) {
            _ if record.mirror().is_none() => return Ok(Work::Pause(None)),
            Next::Order(_) => return Ok(Work::Pause(Some(0))),
            Next::Checkpoint(_) => return Ok(Work::Checkpoint(vec![record.clone()])),
            _ => check_not_held(self.store, self.claims, record, goal).await?,
        }
        if round.is_under_way() && !self.is_left_behind(record, terms).await {
            return round.awaiting_snapshot(record).map(|uncut| uncut.map_or(Work::Pause(None), Work::Snapshot));
        }
        if record.passes().committed().is_some()
            && let due = terms.due_after(record.pass(), clock::now())?
            && due > clock::now()
        {
            return Ok(Work::Pause(Some(due)));
        }
        self.order_transfer(record, terms, goal, None).await
    }

    /// Turns a volume that pods have used into a mirror. Its data is its first checkpoint, and stays until a transfer
    /// has ended.
    pub async fn reopen(&self, record: &mut Record, terms: &Terms<'_>, mirror: Mirror) -> Result<()> {
        record.check_managed("a mirror")?;
        let (remote_uid, _) = self.source_of(record, &mirror.relationship.namespace, terms).await?;
        let (as_of, checkpoint) = (clock::now(), Some(new_snapshot_id()));
        let intake = Intake {
            pass: Some(Pass { as_of, checkpoint, ..Pass::new(None, Role::Interim) }),
            rate: terms.rate,
            reopened_at: Some(clock::now_in_millis()),
            mirror: Some(Mirror { remote_uid, as_of, ..mirror }),
            revert: None,
        };
        update_record(self.store, record, |record| record.edit_volume(|volume| volume.intake = Some(intake.into())))
            .await?;
        Ok(())
    }

    /// Takes the snapshots of a round's sources, or returns the time until which that is postponed. Each try freezes
    /// the sources, so after a source has refused, the next try waits for the schedule.
    async fn take_snapshots(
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
            let postpone = |record: &mut Record| {
                if let Some(pass) = record.pass_mut() {
                    pass.as_of = due;
                }
            };
            update_record(self.store, record, postpone).await?;
            return Ok(Some(due));
        }
        let error = match open_round(self.store, mirrors, pass.as_of).await {
            Err(error) if !error.is_transient() => error,
            opened => return opened.map(|()| None),
        };
        let delay = match &error {
            ControllerError::Model(ModelError::Reported(fault)) if fault.reason == Reason::Refused => {
                Some((next_time, fault.message.clone()))
            }
            // The source may have been moved, or another mirror of the round deleted.
            ControllerError::Model(ModelError::NoSuchVolume(_)) | ControllerError::Api(ApiError::Gone(_)) => None,
            _ if mirrors.len() > 1 => Some((clock::now() + 3 * RETRY_SECONDS, error.to_string())),
            _ => return Err(error),
        };
        // A group that has lost a member cannot be completed, so the next try gets new snapshots.
        let _lock = self.locks.acquire(&namespace_of(record)).await?;
        settle(self.store, record, goal.independent).await?;
        if record.pass().is_some_and(|ordered| ordered.token == pass.token) {
            self.order_transfer(record, terms, goal, delay).await?;
        }
        Ok(None)
    }

    /// Whether the pass is stuck on a snapshot of a volume that a move has since replaced, and whose node may be gone
    /// for good.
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
        let members = gather(self.store, self.claims, record, &source, Role::Interim, goal).await?;
        match needing_checkpoint(&members) {
            Some(mirrors) => Ok(Work::Checkpoint(mirrors)),
            None => order_round(self.store, members, delay).await.map(|()| Work::DecideAgain),
        }
    }

    /// Returns the UID of the source's claim, and its volume.
    async fn source_of(&self, record: &Record, namespace: &str, terms: &Terms<'_>) -> Result<(String, Record)> {
        let (uid, id) = volume_to_mirror(self.claims, namespace, terms.remote).await?;
        let source = get_volume(self.store, &id.to_string()).await?;
        source.check_managed("copied").and(source.check_whole())?;
        if source.identity.settings.header_size() != record.identity.settings.header_size() {
            return Err(ModelError::invalid("volumeMappings", "the two claims are not encrypted alike").into());
        }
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
}
