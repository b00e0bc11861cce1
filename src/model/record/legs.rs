//! The legs of a replicated volume in its one record.
//!
//! Each leg is a plain volume with the same id. The record's own node and status are those of one leg, its home, so the
//! controller and the commands need know of no other. An agent gets a view in which its own leg is the home, and so
//! makes, grows, labels and removes that leg like any volume.

use std::sync::Arc;

use super::{
    Record, Revision,
    desired::State,
    status::{LegStorage, Phase},
};
use crate::model::{
    replication::{
        membership::{Leg, LegState},
        reports::Serving,
    },
    size_range::SizeRange,
};

/// What the agent of `node` sees of a stored record.
pub fn view(whole: Record, node: &str) -> Record {
    let Some(state) = state_shown(&whole, node) else { return whole };
    let mut view = whole.clone();
    if whole.placement.node != node {
        view.placement.node = node.into();
        view.status.set_storage(storage_on(&whole, node));
        view.status.limits = view.limits();
        view.edit_volume(|volume| volume.intake = None);
        // Pools round differently, and no leg may be smaller than the size that the claim has been told.
        let size = if view.status.failure.is_some() { view.size() } else { whole.size() };
        if whole.status.allocation.is_some() {
            view.desired.size = SizeRange { required: size, limit: None };
        }
        view.desired.doomed_as_unused = is_presumed_unused(&whole);
    }
    if is_leaving(&view) {
        view.status.address = None;
    }
    view.desired.state = state;
    view.revision.whole = Some(Arc::new(whole));
    view
}

/// The record to store for a view that its agent has changed. Any other record is returned as it is.
pub fn whole(view: &Record) -> Record {
    let Some(stored) = &view.revision.whole else { return view.clone() };
    let node = &view.placement.node;
    let new_state = Some(view.desired.state).filter(|state| Some(*state) != state_shown(stored, node));
    if stored.placement.node == *node {
        return view.with(|whole| {
            whole.revision.whole = None;
            whole.desired.state = new_state.unwrap_or(stored.desired.state);
        });
    }
    stored.with(|whole| {
        whole.status.leg_mut(node).storage = Some(view.status.storage());
        whole.status.header.clone_from(&view.status.header);
        let is_new = whole.members().is_some_and(|members| members.epoch == 0);
        match new_state {
            // A volume is better not made than made with too few legs.
            Some(State::Doomed) if is_new => {
                whole.doom();
                whole.desired.doomed_as_unused = true;
                whole.status.failure.clone_from(&view.status.failure);
            }
            Some(State::Doomed) => drop(whole.edit_replication(|replication| replication.members.dismiss(node))),
            Some(state) if !is_leaving(view) => {
                (whole.desired.state, whole.desired.doomed_as_unused) = (state, false);
                whole.status.obstacle.clone_from(&view.status.obstacle);
            }
            _ => {}
        }
    })
}

/// The changed `view` on the `latest` revision of its record; `None` if more has changed than what others report.
pub fn rebased(view: &Record, latest: Record) -> Option<Record> {
    let (stored, node) = (view.revision.whole.as_deref()?, &view.placement.node);
    let without_others = |whole: &Record| {
        let own = if view.is_further_leg() { storage_on(whole, node) } else { whole.status.storage() };
        whole.with(|rest| {
            (rest.revision.version, rest.status.legs, rest.status.array) = Default::default();
            rest.status.set_storage(own);
        })
    };
    (without_others(stored) == without_others(&latest)).then(|| {
        view.with(|view| {
            view.status.legs.clone_from(&latest.status.legs);
            view.status.array.clone_from(&latest.status.array);
            view.revision = Revision { whole: Some(Arc::new(latest.clone())), ..latest.revision };
        })
    })
}

/// `None` if `node` has no leg.
fn state_shown(whole: &Record, node: &str) -> Option<State> {
    let members = whole.members()?;
    Some(match members.leg(node)?.state {
        LegState::Leaving if is_tombstone(whole, node) && !whole.is_doomed() => State::Retired,
        // The primary has the first word on a deletion, since only it knows whether a pod has the volume.
        LegState::Current | LegState::Stale | LegState::Blank if whole.is_doomed() && members.primary.is_some() => {
            State::Kept
        }
        LegState::Leaving => State::Doomed,
        _ => whole.desired.state,
    })
}

fn is_presumed_unused(whole: &Record) -> bool {
    whole.is_doomed() && (whole.desired.doomed_as_unused || whole.status.phase == Phase::Failed)
}

/// Whether the entry of a leg that could not be made only keeps the controller from trying that node again at once.
pub fn is_tombstone(whole: &Record, node: &str) -> bool {
    let storage = storage_on(whole, node);
    storage.failure.is_some() && storage.allocation.is_none()
}

/// Whether the leg of this view is to go, while the volume stays.
pub fn is_leaving(view: &Record) -> bool {
    own_leg(view).is_some_and(|leg| leg.state == LegState::Leaving)
}

/// The leg on the record's node, or on that of the view.
pub fn own_leg(record: &Record) -> Option<&Leg> {
    record.members()?.leg(&record.placement.node)
}

pub fn storage_on(whole: &Record, node: &str) -> LegStorage {
    if whole.placement.node == node {
        return whole.status.storage();
    }
    whole.status.leg(node).and_then(|leg| leg.storage.clone()).unwrap_or_default()
}

pub fn is_ready(whole: &Record, leg: &Leg) -> bool {
    storage_on(whole, &leg.node).phase == Phase::Ready
}

/// The leg's confirmation of the link that it has now.
pub fn serving<'a>(record: &'a Record, leg: &Leg) -> Option<&'a Serving> {
    record.status.leg(&leg.node)?.report.serving.as_ref().filter(|serving| leg.link.as_ref() == Some(&serving.link))
}

/// Whether every current leg exists, and has at least the home's size. True for a volume without replicas.
pub fn are_made(whole: &Record) -> bool {
    let is_made = |leg: &Leg| {
        is_ready(whole, leg) && storage_on(whole, &leg.node).allocation.is_some_and(|it| it.size >= whole.stored_size())
    };
    whole.members().is_none_or(|members| members.current().all(is_made))
}

/// Whether no earlier primary can get a write acknowledged, since a current leg has stopped serving it.
pub fn is_fenced(whole: &Record) -> bool {
    let has_fenced = |leg: &Leg| whole.status.report_of(&leg.node).serving.is_none() || serving(whole, leg).is_some();
    whole.members().is_some_and(|members| members.current().any(has_fenced))
}

pub fn move_home(whole: &mut Record, node: &str) {
    if whole.placement.node == node {
        return;
    }
    let (old, new) = (whole.status.storage(), whole.status.leg_mut(node).storage.take());
    let left = std::mem::replace(&mut whole.placement.node, node.into());
    whole.status.set_storage(new.unwrap_or_default());
    if whole.is_on(&left) {
        whole.status.leg_mut(&left).storage = Some(old);
    }
}

/// Moves the home to a current leg, unless it is on one.
pub fn settle_home(whole: &mut Record) {
    let Some(members) = whole.members().filter(|members| !members.is_current(&whole.placement.node)) else { return };
    let first = members.current().chain(&members.legs).next().map(|leg| leg.node.clone());
    if let Some(node) = first {
        move_home(whole, &node);
    }
}

/// The record without the leg on `node`; `None` if it has no other.
pub fn without(whole: &Record, node: &str) -> Option<Record> {
    whole.members()?.legs.iter().find(|leg| leg.node != node)?;
    Some(whole.with(|rest| {
        rest.desired.doomed_as_unused = is_presumed_unused(whole);
        rest.edit_replication(|replication| replication.members.forget(node));
        settle_home(rest);
        rest.status.legs.retain(|leg| leg.node != node);
        if whole.is_doomed() {
            rest.status.failure.clone_from(&whole.status.failure);
        }
    }))
}

/// What is left to store once the storage of a record, or of a view, has been removed; `None` if nothing is.
pub fn after_removal(removed: &Record) -> Option<Record> {
    let (node, mut rest) = (&removed.placement.node, whole(removed));
    if !is_leaving(removed) || removed.status.failure.is_none() || rest.is_doomed() {
        return without(&rest, node);
    }
    rest.status.leg_mut(node).storage =
        Some(LegStorage { phase: Phase::Failed, failure: removed.status.failure.clone(), ..LegStorage::default() });
    Some(rest)
}

/// A Kept volume whose legs are all current and ready. The first is its home.
#[cfg(test)]
pub fn example(nodes: &[&str]) -> Record {
    use crate::model::replication::{Replication, membership::Membership};
    Record::example().with(|record| {
        let members = Membership::of(nodes.iter().copied());
        let replication = Replication { wanted: nodes.len().try_into().unwrap(), members, ..Replication::default() };
        record.edit_volume(|volume| volume.replication = Some(replication.into()));
        (record.placement.node, record.desired.state) = (nodes[0].into(), State::Kept);
        for node in &nodes[1..] {
            record.status.leg_mut(node).storage = Some(record.status.storage());
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{error::ModelError, replication::membership::Primary, size::Bytes};

    fn with_new_leg() -> Record {
        example(&["a", "b"]).with(|record| _ = record.edit_replication(|it| it.members.add("c")))
    }

    #[test]
    fn a_view_that_is_not_changed_stores_the_same_record() {
        for record in [example(&["a", "b"]), example(&["a", "b"]).with(Record::doom)] {
            for node in ["a", "b", "other"] {
                assert_eq!(whole(&view(record.clone(), node)), record);
            }
        }
    }

    #[test]
    fn a_leg_follows_the_size_of_the_home_and_changes_only_its_own_status() {
        let mut record = example(&["a", "b"]);
        record.status.allocation.as_mut().unwrap().size = Bytes(1 << 40);
        let mut leg = view(record.clone(), "b");
        assert!(leg.needs_revision() && !are_made(&record));
        leg.status.allocation = record.status.allocation.clone();
        leg.desired.size.required = Bytes(1);
        let stored = whole(&leg);
        assert!(are_made(&stored) && stored.has_spec_of(&record));
    }

    #[test]
    fn no_leg_sees_a_deletion_while_there_is_a_primary_and_the_last_one_removes_the_record() {
        let mut record = example(&["a", "b"]).with(Record::doom);
        let primary = Primary { node: "c".into(), address: [10, 0, 0, 3].into(), for_pods: true };
        record.edit_replication(|it| it.members.promote(primary, String::new));
        assert!(["a", "b"].iter().all(|node| !view(record.clone(), node).is_doomed()));
        record.edit_replication(|it| it.members.release());
        let rest = after_removal(&view(record, "a")).unwrap();
        assert_eq!((rest.placement.node.as_str(), rest.is_doomed(), rest.status.phase), ("b", true, Phase::Ready));
        assert_eq!(after_removal(&view(rest, "b")), None);
    }

    #[test]
    fn a_leg_that_cannot_be_made_fails_a_new_volume_and_no_other() {
        let failed = |record, node| whole(&view(record, node).with(|leg| leg.fail(&ModelError::Missing("room"))));
        let new = failed(example(&["a", "b"]), "b");
        assert!(new.is_doomed() && view(new, "a").desired.doomed_as_unused);
        let old = failed(with_new_leg(), "c");
        assert!(old.is_usable() && is_tombstone(&old, "c") && !view(old, "c").needs_agent());
    }

    #[test]
    fn another_legs_report_is_no_conflict_and_a_deletion_is() {
        let record = example(&["a", "b"]);
        for (node, other) in [("a", "b"), ("b", "a")] {
            let report = |whole: &Record, node: &str| {
                view(whole.clone(), node).with(|leg| leg.status.obstacle = Some(node.to_owned().into()))
            };
            let both = whole(&rebased(&report(&record, node), whole(&report(&record, other))).unwrap());
            assert!(["a", "b"].iter().all(|node| storage_on(&both, node).obstacle.unwrap().as_str() == *node));
            assert_eq!(rebased(&report(&record, node), record.with(Record::doom)), None);
        }
    }
}
