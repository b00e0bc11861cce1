//! Rounds: mirrors whose sources one pod mounts take their passes from one group snapshot, and commit them together.
//!
//! A pass counts, and may be kept or promoted, only once its round is complete. A round that has lost a mirror can
//! never be completed, and the rest then return to their checkpoints, which are all from the last complete round. A
//! mirror without companions is a round of one. Everything here runs under the namespace's lock.

use super::{
    next::{Next, next},
    records::{can_join, update_record},
    terms::Goal,
    together::companions,
};
use crate::{
    controller::error::{ControllerError, Result},
    kube::claims::Claims,
    model::{
        error::ModelError,
        id::{VolumeId, random_token},
        intake::{Pass, Role, Round, new_snapshot_id},
        record::{Record, status::Obstacle},
    },
    store::Store,
    work::clock,
};

/// Limits a round, since all its sources stay frozen while their snapshots are taken one by one.
const MAX_MIRRORS: usize = 32;

/// When to try the snapshots again, and why the last try failed.
pub type Delay = (i64, String);

/// The mirrors that are in one round now.
pub struct RoundState {
    mirrors: Vec<Record>,
    /// The round cannot be completed, and a new one has to be ordered.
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

    /// Returns the mirrors whose sources' snapshots are to be taken now. Fails with `Waiting` while `own` waits for
    /// another mirror.
    pub fn awaiting_snapshot(self, own: &Record) -> Result<Option<Vec<Record>>> {
        // Snapshots come last, when the sources that are being replaced can no longer change.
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

/// Reads `record` and its round afresh, and commits the round on every mirror if all its passes have ended. Call this
/// before any change to a mirror's pass, or some mirrors could keep a round that others undo.
pub async fn settle(store: &dyn Store, record: &mut Record, is_independent: bool) -> Result<RoundState> {
    *record = store.find(record.id()).await?.ok_or_else(|| ModelError::NoSuchVolume(record.id().to_string()))?;
    let Some(round) = record.passes().round().cloned() else { return Ok(RoundState::of(vec![record.clone()], 1)) };
    let mut mirrors = vec![record.clone()];
    for id in round.mirrors.iter().filter(|id| *id != record.id()) {
        let is_in_it =
            |other: &Record| other.is_usable() && other.passes().round().is_some_and(|its| its.id == round.id);
        mirrors.extend(store.find(id).await?.filter(is_in_it));
    }
    let mut state = RoundState::of(mirrors, round.mirrors.len());
    if state.has_ended() {
        let commit = |mirror: &mut Record| {
            if let Some(Pass { round: Some(round), .. }) = mirror.pass_mut() {
                round.is_complete = true;
            }
        };
        for mirror in &mut state.mirrors {
            update_record(store, mirror, commit).await?;
        }
        record.clone_from(&state.mirrors[0]);
    } else if is_independent && record.passes().finished().is_some() {
        update_record(store, record, |record| {
            if let Some(pass) = record.pass_mut() {
                pass.round = None;
            }
        })
        .await?;
        state = RoundState::of(vec![record.clone()], 1);
    } else {
        state.is_broken |= is_independent;
    }
    Ok(state)
}

/// Returns the members of a new round for `own`. A promotion interrupts other mirrors' transfers; a transfer waits for
/// them.
pub async fn gather(
    store: &dyn Store,
    claims: &Claims,
    own: &Record,
    source: &Record,
    role: Role,
    goal: Goal,
) -> Result<Vec<Member>> {
    let mut members = vec![Member { record: own.clone(), source: source.id().clone(), role }];
    let companions = if goal.independent { Vec::new() } else { companions(store, claims, own, source).await? };
    for (mut record, source) in companions {
        let theirs = settle(store, &mut record, false).await?;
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
    if members.len() > MAX_MIRRORS {
        let problem = format!("at most {MAX_MIRRORS} claims can be cut together; set it on some of their mirrors");
        return Err(ModelError::invalid("independent", problem).into());
    }
    Ok(members)
}

/// Gives each member its pass. If this is interrupted, the round is broken, and the next reconcile orders another.
pub async fn order_round(store: &dyn Store, members: Vec<Member>, delay: Option<Delay>) -> Result<()> {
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
                if let Some(intake) = record.intake_mut() {
                    intake.rate = None;
                }
            }
            _ => {
                let (due, obstacle) = delay.clone().unzip();
                let as_of = due.unwrap_or(now);
                record.order(Pass { as_of, checkpoint, round, ..Pass::through_snapshot(&source, role) });
                record.status.obstacle = obstacle.map(Obstacle::from);
            }
        };
        update_record(store, &mut record, order).await?;
    }
    Ok(())
}

/// Makes a mirror that is taking the last changes an ordinary mirror again. Call this before the source is given back
/// to its pods: a pass that reads a volume as it is written is torn, and one that has ended would no longer hold the
/// last changes.
pub async fn cancel_promotion(store: &dyn Store, mirror: &mut Record) -> Result<()> {
    settle(store, mirror, false).await?;
    let cancel_promotion = |mirror: &mut Record| match mirror.passes().committed() {
        _ if !mirror.passes().has_role(Role::Fenced) => {}
        Some(_) => {
            if let Some(pass) = mirror.pass_mut() {
                pass.role = Role::Interim;
            }
        }
        None => {
            // No other mirror is in this round, so it is broken from the start, but it remembers the companions.
            let round = mirror.passes().round().map(|round| Round { id: random_token(), ..round.clone() });
            mirror.order(Pass { round, ..Pass::new(None, Role::Interim) });
        }
    };
    Ok(update_record(store, mirror, cancel_promotion).await?)
}

/// Returns the members that need a checkpoint before anything more is written to them, if there are any.
pub fn needing_checkpoint(members: &[Member]) -> Option<Vec<Record>> {
    let records = members.iter().map(|member| &member.record);
    let needing_checkpoint: Vec<_> =
        records.filter(|record| matches!(next(record, false), Next::Checkpoint(_))).cloned().collect();
    (!needing_checkpoint.is_empty()).then_some(needing_checkpoint)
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
