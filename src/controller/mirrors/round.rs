//! Rounds: mirrors whose sources a pod has together take their passes from one cut, and commit them together.
//!
//! A pass counts, and may be kept or promoted, only once its round is complete. A round that has lost a mirror can never
//! be completed, and the rest then return to their checkpoints, which are all from the last complete round.
//! A mirror that is cut alone is a round of one. Everything here runs under the namespace's lock.

use super::{
    Mirrors,
    follow::Goal,
    next::{Next, next},
    together::can_join,
};
use crate::{
    controller::error::{ControllerError, Result},
    model::{
        error::ModelError,
        id::{VolumeId, random_token},
        intake::{Pass, Role, Round, new_snapshot_id},
        record::{Record, status::Obstacle},
    },
    work::clock,
};

/// Their sources' writes are all held while they are cut one by one.
const MOST_MIRRORS: usize = 32;

/// When to try a cut again, and why the last try failed.
pub type Delay = (i64, String);

/// The mirrors that are in one round now.
pub struct RoundState {
    mirrors: Vec<Record>,
    /// It cannot be completed, and a new one has to be ordered.
    is_broken: bool,
}

/// A mirror that is about to be given a pass.
pub struct Member {
    record: Record,
    source: VolumeId,
    /// `Fenced` for a mirror that is being promoted.
    role: Role,
}

impl RoundState {
    fn of(mirrors: Vec<Record>, expected: usize) -> Self {
        // A promotion that loses its source goes on without it.
        let is_stuck =
            |mirror: &Record| !mirror.passes().has_role(Role::Fenced) && mirror.passes().has_lost_its_source();
        let is_committed = mirrors.iter().any(|mirror| mirror.passes().committed().is_some());
        let is_broken = !is_committed && (mirrors.len() != expected || mirrors.iter().any(is_stuck));
        Self { mirrors, is_broken }
    }

    fn has_ended(&self) -> bool {
        !self.is_broken && self.mirrors.iter().all(|mirror| mirror.passes().finished().is_some())
    }

    pub fn is_under_way(&self) -> bool {
        !self.is_broken && !self.has_ended()
    }

    /// The mirrors whose snapshots are to be cut now. Fails with `Waiting` while `own` waits for another mirror.
    pub fn uncut(self, own: &Record) -> Result<Option<Vec<Record>>> {
        // Sources that are not being replaced are cut last, when the others can no longer change.
        if let Some(other) = self.running().find(|mirror| mirror.passes().has_role(Role::Fenced)) {
            return Err(waiting_for(other));
        }
        if self.running().any(|mirror| mirror.pass().is_some_and(|pass| pass.uncut.is_some())) {
            return Ok(Some(
                self.mirrors.into_iter().filter(|mirror| mirror.passes().has_role(Role::Interim)).collect(),
            ));
        }
        self.check_not_waiting(own).map(|()| None)
    }

    /// Fails with `Waiting` if the pass of `own` has ended, and another's has not.
    pub fn check_not_waiting(&self, own: &Record) -> Result<()> {
        self.running()
            .next()
            .filter(|_| own.passes().finished().is_some())
            .map_or(Ok(()), |other| Err(waiting_for(other)))
    }

    fn running(&self) -> impl Iterator<Item = &Record> {
        self.mirrors.iter().filter(|mirror| mirror.passes().finished().is_none())
    }
}

impl Mirrors {
    /// Reads `record` and its round afresh, and commits the round on every mirror if all its passes have ended.
    /// It must come before any change to a mirror's pass, or some mirrors could keep a round that others undo.
    pub(super) async fn settle(&self, record: &mut Record, is_independent: bool) -> Result<RoundState> {
        *record =
            self.store.find(record.id()).await?.ok_or_else(|| ModelError::NoSuchVolume(record.id().to_string()))?;
        let Some(round) = record.passes().round().cloned() else { return Ok(RoundState::of(vec![record.clone()], 1)) };
        let mut mirrors = vec![record.clone()];
        for id in round.mirrors.iter().filter(|id| *id != record.id()) {
            let is_in_it =
                |other: &Record| other.is_usable() && other.passes().round().is_some_and(|its| its.id == round.id);
            mirrors.extend(self.store.find(id).await?.filter(is_in_it));
        }
        let mut state = RoundState::of(mirrors, round.mirrors.len());
        if state.has_ended() {
            let commit = |mirror: &mut Record| {
                mirror
                    .pass_mut()
                    .into_iter()
                    .flat_map(|pass| &mut pass.round)
                    .for_each(|round| round.is_complete = true);
            };
            for mirror in &mut state.mirrors {
                self.change(mirror, commit).await?;
            }
            record.clone_from(&state.mirrors[0]);
        } else if is_independent && record.passes().finished().is_some() {
            self.change(record, |record| record.pass_mut().into_iter().for_each(|pass| pass.round = None)).await?;
            state = RoundState::of(vec![record.clone()], 1);
        } else {
            state.is_broken |= is_independent;
        }
        Ok(state)
    }

    /// The members of a new round for `own`. A promotion cuts other mirrors' transfers short; a transfer waits for them.
    pub(super) async fn gather(&self, own: &Record, source: &Record, role: Role, goal: Goal) -> Result<Vec<Member>> {
        let mut members = vec![Member { record: own.clone(), source: source.id().clone(), role }];
        let companions = if goal.independent { Vec::new() } else { self.companions(own, source).await? };
        for (mut record, source) in companions {
            let theirs = self.settle(&mut record, false).await?;
            let is_promoting = record.passes().has_role(Role::Fenced);
            let has_last_changes = is_promoting && record.passes().committed().is_some();
            // A promotion does not wait for another mirror's first transfer.
            if !can_join(&record) || has_last_changes || role == Role::Fenced && !record.passes().is_synced() {
                continue;
            }
            let is_shared = theirs.mirrors.iter().any(|mirror| mirror.id() == own.id());
            if role == Role::Interim && theirs.is_under_way() && !is_shared {
                return Err(waiting_for(&record));
            }
            members.push(Member { record, source, role: if is_promoting { Role::Fenced } else { Role::Interim } });
        }
        if members.len() > MOST_MIRRORS {
            let problem = format!("at most {MOST_MIRRORS} claims can be cut together; set it on some of their mirrors");
            return Err(ModelError::invalid("independent", problem).into());
        }
        Ok(members)
    }

    /// If this is cut short, the round is broken, and the next look orders another.
    pub(super) async fn order_round(&self, members: Vec<Member>, delay: Option<Delay>) -> Result<()> {
        let mirrors: Vec<VolumeId> = members.iter().map(|member| member.record.id().clone()).collect();
        let round = (mirrors.len() > 1).then(|| Round { id: random_token(), mirrors, is_complete: false });
        let now = clock::now();
        for Member { mut record, source, role } in members {
            let (round, checkpoint) = (round.clone(), Some(new_snapshot_id()));
            let order = |record: &mut Record| match (role, record.pass_mut()) {
                // A fenced source has not changed, so what has been read of it still holds.
                (Role::Fenced, Some(pass)) if pass.role == role && pass.from.as_ref() == Some(&source) => {
                    pass.round = round;
                }
                (Role::Fenced, _) => {
                    record.order(Pass { as_of: now, checkpoint, round, ..Pass::new(Some(source), role) });
                    record.intake_mut().into_iter().for_each(|intake| intake.rate = None);
                }
                _ => {
                    let (due, obstacle) = delay.clone().unzip();
                    let as_of = due.unwrap_or(now);
                    record.order(Pass { as_of, checkpoint, round, ..Pass::through_snapshot(&source, role) });
                    record.status.obstacle = obstacle.map(Obstacle::from);
                }
            };
            self.change(&mut record, order).await?;
        }
        Ok(())
    }
}

/// The members that need a checkpoint before anything more is written to them, if there are any.
pub fn unkept(members: &[Member]) -> Option<Vec<Record>> {
    let records = members.iter().map(|member| &member.record);
    let unkept: Vec<_> = records.filter(|record| matches!(next(record, false), Next::Checkpoint(_))).cloned().collect();
    (!unkept.is_empty()).then_some(unkept)
}

fn waiting_for(other: &Record) -> ControllerError {
    let name = other.mirror().map_or("", |mirror| &mirror.relationship.name);
    let work = if other.passes().has_role(Role::Fenced) { "promotion" } else { "transfer" };
    ModelError::Waiting(format!(
        "the {work} of mirror {name} on node {}, which is cut together with it",
        other.placement.node
    ))
    .into()
}
