//! Which node may write to a replicated volume, and which legs have all that it has written.
//!
//! Each method is one conditional write of the record. Every acknowledged write is on every current leg, and there is
//! always one.

use std::{cmp::Ordering, net::IpAddr, ops::Not};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Membership {
    /// How often a person has chosen a stale leg over the current ones.
    pub era: i64,
    /// Grows with each change of the primary or of a leg.
    pub epoch: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary: Option<Primary>,
    pub legs: Vec<Leg>,
    /// True once the volume may hold data. Each leg then closes its format mark.
    #[serde(skip_serializing_if = "Not::not")]
    pub formatted: bool,
}

/// The one node that writes to the legs. It need not have a leg itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Primary {
    pub node: String,
    /// The address that it connects from.
    #[schemars(with = "String")]
    pub address: IpAddr,
    /// False if it is there only for a resync or a scrub, and gives way to any node that has a pod.
    pub for_pods: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Leg {
    pub node: String,
    pub state: LegState,
    /// The epoch at which it got its state.
    pub since: i64,
    /// Names the primary's connection to the leg. No name is used twice, and the leg serves no other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
}

/// Current: it has every acknowledged write. Stale: the legs' bitmaps say what it lacks. Blank: it is new, and lacks
/// everything. Leaving: its agent is to remove it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum LegState {
    Current,
    Stale,
    Blank,
    Leaving,
}

/// How a record stands to what a node has seen of it earlier.
#[derive(Debug, PartialEq, Eq)]
pub enum Lineage {
    Follows,
    /// The record has gone back in time, and is to be replaced by this.
    Behind(Membership),
    /// No leg is current in both, so each side may have writes that the other lacks.
    Forked,
}

impl Leg {
    pub fn is_current(&self) -> bool {
        self.state == LegState::Current
    }

    /// Whether it is to become current by a resync.
    pub fn is_behind(&self) -> bool {
        matches!(self.state, LegState::Stale | LegState::Blank)
    }
}

impl Membership {
    /// Legs that have the same contents.
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a str>) -> Self {
        let leg = |node: &str| Leg { node: node.into(), state: LegState::Current, since: 0, link: None };
        Self { legs: nodes.into_iter().map(leg).collect(), ..Self::default() }
    }

    pub fn leg(&self, node: &str) -> Option<&Leg> {
        self.legs.iter().find(|leg| leg.node == node)
    }

    pub fn linked_by(&self, link: &str) -> Option<&Leg> {
        self.legs.iter().find(|leg| leg.link.as_deref() == Some(link))
    }

    pub fn current(&self) -> impl Iterator<Item = &Leg> {
        self.legs.iter().filter(|leg| leg.is_current())
    }

    pub fn is_current(&self, node: &str) -> bool {
        self.leg(node).is_some_and(Leg::is_current)
    }

    pub fn is_last_current(&self, node: &str) -> bool {
        self.current().all(|leg| leg.node == node)
    }

    pub fn primary_on(&self, node: &str) -> Option<&Primary> {
        self.primary.as_ref().filter(|primary| primary.node == node)
    }

    pub fn involves(&self, node: &str) -> bool {
        self.leg(node).is_some() || self.primary_on(node).is_some()
    }

    /// Gives every current leg a new link, which fences it against every earlier primary. Returns the primary that
    /// stands in the way, if one does.
    pub fn promote(&mut self, primary: Primary, mut new_link: impl FnMut() -> String) -> Result<(), Primary> {
        if let Some(other) = self.primary.take_if(|other| other.for_pods && other.node != primary.node) {
            return Err(self.primary.insert(other).clone());
        }
        self.epoch += 1;
        self.primary = Some(primary);
        for leg in &mut self.legs {
            leg.link = leg.is_current().then(&mut new_link);
        }
        Ok(())
    }

    /// Turns a primary for upkeep into one for pods.
    pub fn keep_for_pods(&mut self) {
        if let Some(primary) = self.primary.as_mut().filter(|primary| !primary.for_pods) {
            primary.for_pods = true;
            self.epoch += 1;
        }
    }

    pub fn release(&mut self) {
        self.epoch += 1;
        self.primary = None;
        self.legs.iter_mut().for_each(|leg| leg.link = None);
    }

    pub fn note_formatted(&mut self) {
        self.epoch += i64::from(!std::mem::replace(&mut self.formatted, true));
    }

    /// Lets the primary go on without the link. Returns false, and changes nothing, for the last current leg.
    pub fn cut(&mut self, link: &str) -> bool {
        let Some(Leg { node, state, .. }) = self.linked_by(link).cloned() else { return true };
        self.unlink(&node, if state == LegState::Current { LegState::Stale } else { state })
    }

    /// Asks a leg that is behind to serve the primary.
    pub fn invite(&mut self, node: &str, link: String) {
        if self.primary.is_some() && self.leg(node).is_some_and(|leg| leg.is_behind() && leg.link.is_none()) {
            self.change(node, |leg| leg.link = Some(link));
        }
    }

    /// Notes that the bitmaps now say what a new leg lacks.
    pub fn note_seeded(&mut self, link: &str) {
        self.advance(link, LegState::Blank, LegState::Stale);
    }

    /// Makes a leg current, once its resync over this very link has ended.
    pub fn admit(&mut self, link: &str) {
        self.advance(link, LegState::Stale, LegState::Current);
    }

    pub fn add(&mut self, node: &str) {
        if self.leg(node).is_none() {
            self.epoch += 1;
            self.legs.push(Leg { node: node.into(), state: LegState::Blank, since: self.epoch, link: None });
        }
    }

    /// Has the leg's agent remove it. Returns false, and changes nothing, for the last current leg.
    pub fn dismiss(&mut self, node: &str) -> bool {
        self.unlink(node, LegState::Leaving)
    }

    /// Drops a leg whose storage is gone, or is given up.
    pub fn forget(&mut self, node: &str) {
        self.epoch += 1;
        self.legs.retain(|leg| leg.node != node);
    }

    /// Makes `node`'s leg the only current one, and so gives up the writes that it lacks.
    pub fn overrule(&mut self, node: &str) {
        self.release();
        self.era += 1;
        for leg in &mut self.legs {
            if leg.node == node || leg.is_current() {
                leg.state = if leg.node == node { LegState::Current } else { LegState::Stale };
                leg.since = self.epoch;
            }
        }
    }

    /// Orders the memberships of one history.
    pub fn age(&self) -> (i64, i64) {
        (self.era, self.epoch)
    }

    /// Compares a record with what a node has `seen` of it earlier. A restore of etcd can bring back a record that
    /// calls a stale leg current.
    pub fn lineage(&self, seen: &Self) -> Lineage {
        let epoch = self.epoch.max(seen.epoch) + 1;
        let is_belied = |leg: &Leg| leg.since <= seen.epoch && !seen.is_current(&leg.node);
        let (mut mended, stale): (Self, Vec<&Leg>) = match self.era.cmp(&seen.era) {
            Ordering::Less => (seen.clone(), Vec::new()),
            Ordering::Equal if self.epoch < seen.epoch => {
                (seen.clone(), seen.current().filter(|leg| !self.is_current(&leg.node)).collect())
            }
            Ordering::Equal if self.current().any(is_belied) => {
                (self.clone(), self.current().filter(|leg| is_belied(leg)).collect())
            }
            Ordering::Equal | Ordering::Greater => return Lineage::Follows,
        };
        mended.epoch = epoch;
        mended.formatted |= self.formatted || seen.formatted;
        if stale.iter().all(|leg| mended.unlink(&leg.node, LegState::Stale)) {
            Lineage::Behind(mended)
        } else {
            Lineage::Forked
        }
    }

    fn unlink(&mut self, node: &str, state: LegState) -> bool {
        let is_spare = !self.is_last_current(node);
        if is_spare {
            self.change(node, |leg| (leg.state, leg.link) = (state, None));
        }
        is_spare
    }

    fn advance(&mut self, link: &str, from: LegState, to: LegState) {
        if let Some(node) = self.linked_by(link).filter(|leg| leg.state == from).map(|leg| leg.node.clone()) {
            self.change(&node, |leg| leg.state = to);
        }
    }

    fn change(&mut self, node: &str, edit: impl FnOnce(&mut Leg)) {
        let Some(leg) = self.legs.iter_mut().find(|leg| leg.node == node) else { return };
        let before = leg.clone();
        edit(leg);
        self.epoch += i64::from(*leg != before);
        if leg.state != before.state {
            leg.since = self.epoch;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn primary(node: &str, for_pods: bool) -> Primary {
        Primary { node: node.into(), address: [10, 0, 0, 1].into(), for_pods }
    }

    /// Links are named after their nodes.
    fn attached(nodes: &[&str]) -> Membership {
        let (mut members, mut links) = (Membership::of(nodes.iter().copied()), nodes.iter());
        members.promote(primary(nodes[0], true), || links.next().unwrap().to_string()).unwrap();
        members
    }

    fn current(members: &Membership) -> String {
        members.current().map(|leg| leg.node.as_str()).collect()
    }

    #[test]
    fn only_a_primary_without_pods_gives_way() {
        let mut members = attached(&["a", "b"]);
        assert_eq!(members.promote(primary("b", true), String::new), Err(primary("a", true)));
        assert_eq!(members, attached(&["a", "b"]));
        members.promote(primary("a", false), String::new).unwrap();
        assert_eq!(members.promote(primary("b", true), String::new), Ok(()));
    }

    #[test]
    fn the_last_current_leg_is_never_cut_or_dismissed() {
        let mut members = attached(&["a", "b"]);
        assert!(members.cut("b"));
        let before = members.clone();
        assert!(!members.cut("a") && !members.dismiss("a") && members == before);
    }

    #[test]
    fn each_step_of_a_history_follows_all_before_it() {
        let steps: [fn(&mut Membership); 9] = [
            |members| assert!(members.cut("b")),
            |members| members.invite("b", "again".into()),
            |members| members.admit("again"),
            |members| members.add("c"),
            |members| assert!(members.cut("a")),
            |members| assert!(members.dismiss("c")),
            |members| members.forget("c"),
            Membership::release,
            |members| members.overrule("a"),
        ];
        let mut history = vec![attached(&["a", "b"])];
        for step in steps {
            let mut next = history.last().unwrap().clone();
            step(&mut next);
            assert!(history.iter().all(|seen| next.lineage(seen) == Lineage::Follows && next.age() > seen.age()));
            assert_ne!(history.last().unwrap().lineage(&next), Lineage::Follows);
            history.push(next);
        }
    }

    #[test]
    fn a_restored_record_loses_the_legs_that_a_node_knows_to_be_stale_however_far_it_has_moved_on() {
        let (mut restored, mut seen) = (attached(&["a", "b"]), attached(&["a", "b"]));
        seen.cut("b");
        for _ in 0..3 {
            let Lineage::Behind(mended) = restored.lineage(&seen) else { panic!("{restored:?}") };
            assert_eq!((current(&mended).as_str(), mended.lineage(&seen)), ("a", Lineage::Follows));
            restored.release();
        }
        restored.promote(primary("b", true), || "a".into()).unwrap();
        restored.cut("a");
        assert_eq!(restored.lineage(&seen), Lineage::Forked);
    }
}
