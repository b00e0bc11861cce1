//! Rebuilds the record of a replicated volume from its legs and their nodes' notes, as a pure function.

use crate::model::{
    orphan::OrphanStorage,
    record::{Record, legs},
    replication::{Replication, membership::LegState},
};

/// `seen` has the legs that were found, with their nodes. `None` if no node has notes that say which leg is current.
pub(super) fn rebuild(seen: &[(&String, &OrphanStorage)]) -> Option<Record> {
    let notes = seen.iter().filter_map(|(_, orphan)| orphan.replication.as_deref());
    let mut replication = notes.filter(|it| !it.members.legs.is_empty()).max_by_key(|it| it.members.age())?.clone();
    let has_notes = |node: &str| {
        let has_them =
            |orphan: &OrphanStorage| orphan.replication.as_ref().is_some_and(|it| !it.members.legs.is_empty());
        seen.iter().any(|(found, orphan)| *found == node && has_them(orphan))
    };
    if !replication.members.current().all(|leg| has_notes(&leg.node)) {
        doubt(&mut replication, has_notes);
    }
    let legs: Vec<_> = seen.iter().filter(|(node, _)| replication.members.leg(node).is_some()).collect();
    let mut record = legs.first().map(|(node, orphan)| orphan.record(node))?;
    for (index, (node, orphan)) in legs.into_iter().enumerate() {
        let leg = record.status.leg_mut(node);
        (leg.storage, leg.report.prepared) = ((index > 0).then(|| orphan.record(node).status.storage()), true);
    }
    let is_at_hand = replication.members.current().any(|leg| record.status.leg(&leg.node).is_some());
    record.edit_volume(|volume| volume.replication = Some(replication.into()));
    if is_at_hand {
        legs::settle_home(&mut record);
    }
    Some(record)
}

/// A current leg that has not been heard may have gone on without the others, so the volume waits for it.
fn doubt(Replication { members, .. }: &mut Replication, is_heard: impl Fn(&str) -> bool) {
    members.release();
    for leg in members.legs.iter_mut().filter(|leg| leg.is_current() && is_heard(&leg.node)) {
        (leg.state, leg.since) = (LegState::Stale, members.epoch);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::replication::membership::Membership;

    /// Each leg is given by its node and by the legs that its notes call current; fewer of those are later.
    fn current(found: &[(&str, &str)]) -> Option<String> {
        let orphan = |&(node, current): &(&str, &str)| {
            let mut members = Membership::of(["a", "b"].into_iter().filter(|_| !current.is_empty()));
            for leg in members.legs.iter_mut().filter(|leg| !current.contains(&leg.node)) {
                (leg.state, members.epoch) = (LegState::Stale, members.epoch + 1);
            }
            let replication = Some(Replication { wanted: 2, members, ..Replication::default() }.into());
            (node.to_owned(), OrphanStorage { replication, ..OrphanStorage::example() })
        };
        let orphans: Vec<_> = found.iter().map(orphan).collect();
        let record = rebuild(&orphans.iter().map(|(node, orphan)| (node, orphan)).collect::<Vec<_>>())?;
        assert!(record.is_usable());
        Some(record.members()?.current().map(|leg| leg.node.as_str()).collect())
    }

    #[test]
    fn the_latest_notes_decide_and_a_leg_that_is_not_heard_is_waited_for() {
        assert_eq!(current(&[("a", "ab"), ("b", "ab")]).unwrap(), "ab");
        assert_eq!(current(&[("a", "ab"), ("b", "b")]).unwrap(), "b");
        assert_eq!(current(&[("a", "ab")]).unwrap(), "b");
        assert_eq!(current(&[("a", "ab"), ("b", "")]).unwrap(), "b");
        assert_eq!(current(&[("a", ""), ("b", "")]), None);
    }
}
