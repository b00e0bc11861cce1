//! A model checker for the protocol. It tries every order of promotions, failovers, crashes, partitions, rejoins and
//! late reads of the record, around one write. The record's steps are the real ones.
//!
//! A partition needs no step of its own: nothing makes a write arrive, and a primary may give up on a leg at any time.

use std::collections::{HashMap, HashSet, VecDeque};

use super::membership::{Membership, Primary};

/// The rules of the protocol, each of which can be taken out.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    /// A write waits for a leg until the record is without its link.
    Gates,
    /// A leg stops serving the old link before it confirms a new one.
    Fence,
    /// A primary changes only the revision of the record that it has read.
    ConditionalWrites,
    /// A leg becomes current only after its resync.
    ResyncFirst,
    /// A deposed primary kills its writers before it lets go of their writes.
    KillFirst,
}

const MOST_NODES: usize = 3;
/// A link is named after the epoch that made it, which is unique for each leg.
type Link = u8;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Node {
    has_write: bool,
    /// The links that its kernel serves, as bits.
    exports: u16,
    /// The link that its agent has read in the record, and has yet to act on.
    read: Option<Link>,
    /// What its agent has confirmed in the record.
    serving: Link,
    array: Option<Array>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Array {
    /// The record as this primary last wrote it.
    known: usize,
    term: Link,
    slots: [Option<Slot>; MOST_NODES],
    has_pod: bool,
    is_writing: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Slot {
    link: Link,
    in_sync: bool,
    has_answered: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct State {
    record: usize,
    nodes: [Node; MOST_NODES],
    is_issued: bool,
    is_acknowledged: bool,
    /// The latest term in which a pod has started.
    latest_pod: Link,
    has_two_writers: bool,
}

struct Checker {
    nodes: usize,
    epochs: i64,
    without: Option<Rule>,
    records: Vec<Membership>,
    numbers: HashMap<Membership, usize>,
    next: Vec<(&'static str, State)>,
}

const NAMES: [&str; MOST_NODES] = ["a", "b", "c"];

fn link_text(node: usize, link: Link) -> String {
    format!("{}{link}", NAMES[node])
}

fn with_slot(node: usize, leg: usize, slot: Option<Slot>) -> impl FnOnce(&mut State) {
    move |state| state.nodes[node].array.as_mut().unwrap().slots[leg] = slot
}

impl Checker {
    fn keeps(&self, rule: Rule) -> bool {
        self.without != Some(rule)
    }

    fn number(&mut self, record: Membership) -> usize {
        *self.numbers.entry(record).or_insert_with_key(|record| {
            self.records.push(record.clone());
            self.records.len() - 1
        })
    }

    /// The record after `change`; `None` if that changes nothing, or goes past the bound.
    fn changed(&mut self, record: usize, change: impl FnOnce(&mut Membership, Link)) -> Option<usize> {
        let mut changed = Some(&self.records[record]).filter(|record| record.epoch < self.epochs)?.clone();
        change(&mut changed, Link::try_from(self.records[record].epoch + 1).unwrap());
        (changed != self.records[record]).then(|| self.number(changed))
    }

    fn link_in(&self, record: usize, node: usize) -> Link {
        self.records[record]
            .legs
            .get(node)
            .and_then(|leg| leg.link.as_ref())
            .map_or(0, |link| link[1..].parse().unwrap())
    }

    fn is_current(&self, record: usize, node: usize) -> bool {
        self.records[record].legs.get(node).is_some_and(super::membership::Leg::is_current)
    }

    fn offer(&mut self, step: &'static str, mut state: State, change: impl FnOnce(&mut State)) {
        change(&mut state);
        self.next.push((step, state));
    }

    fn steps(&mut self, state: State) {
        if self.records[state.record].primary.is_some()
            && let Some(record) = self.changed(state.record, |record, _| record.release())
        {
            self.offer("failover", state, |state| state.record = record);
        }
        for node in 0..self.nodes {
            self.leg_steps(state, node);
            match state.nodes[node].array {
                Some(array) => self.primary_steps(state, node, array),
                None => self.promote(state, node),
            }
        }
    }

    fn leg_steps(&mut self, state: State, node: usize) {
        let (link, own, fences) = (self.link_in(state.record, node), state.nodes[node], self.keeps(Rule::Fence));
        self.offer("crash", state, |state| {
            state.nodes[node] = Node { has_write: own.has_write, serving: own.serving, ..Node::default() };
        });
        match own.read {
            None if own.serving != link => self.offer("read", state, |state| state.nodes[node].read = Some(link)),
            None => {}
            Some(read) => self.offer("serve", state, |state| {
                let exports = if fences { 1 << read } else { own.exports | 1 << read };
                let serving = if read == link { read } else { own.serving };
                state.nodes[node] = Node { exports, serving, read: None, ..own };
            }),
        }
    }

    fn promote(&mut self, state: State, node: usize) {
        let mut term = 0;
        let promoted = self.changed(state.record, |record, link| {
            let links: Vec<String> = record.current().map(|leg| format!("{}{link}", leg.node)).collect();
            let (primary, mut links) =
                (Primary { node: NAMES[node].into(), address: [0; 4].into(), for_pods: true }, links.into_iter());
            drop(record.promote(primary, || links.next().unwrap()));
            term = link;
        });
        if let Some(record) = promoted {
            self.offer("promote", state, |state| {
                state.record = record;
                state.nodes[node].array = Some(Array { known: record, term, ..Array::default() });
            });
        }
    }

    fn primary_steps(&mut self, state: State, node: usize, array: Array) {
        let started = Array { has_pod: true, ..array };
        let [writing, idle] = [Array { is_writing: true, ..array }, Array { is_writing: false, ..array }];
        let slots = || array.slots.iter().flatten();
        let is_whole = (0..self.nodes).all(|leg| !self.is_current(array.known, leg) || array.slots[leg].is_some());
        if !array.has_pod && is_whole {
            self.offer("start a pod", state, |state| {
                state.latest_pod = state.latest_pod.max(array.term);
                state.nodes[node].array = Some(started);
            });
        }
        // A write that began before another node's pod may be answered after its start, if that pod can read it.
        if array.has_pod && !state.is_issued {
            self.offer("write", state, |state| {
                state.is_issued = true;
                state.has_two_writers = state.latest_pod > array.term;
                state.nodes[node].array = Some(writing);
            });
        }
        let is_stored = array.is_writing && slots().any(|slot| slot.has_answered && slot.in_sync);
        if is_stored && slots().all(|slot| slot.has_answered) {
            self.offer("acknowledge", state, |state| {
                state.is_acknowledged = true;
                state.nodes[node].array = Some(idle);
            });
        }
        if state.record != array.known {
            let is_heard = is_stored && !self.keeps(Rule::KillFirst);
            self.offer("let go", state, |state| {
                state.is_acknowledged |= is_heard;
                state.nodes[node].array = None;
            });
        }
        for leg in 0..self.nodes {
            self.slot_steps(state, node, array, leg);
        }
    }

    fn slot_steps(&mut self, state: State, node: usize, array: Array, leg: usize) {
        let (link, is_current) = (self.link_in(array.known, leg), self.is_current(array.known, leg));
        let serves = |link: Link| state.nodes[leg].exports & 1 << link != 0;
        match array.slots[leg] {
            None => {
                let is_served = link > 0 && state.nodes[leg].serving == link && serves(link);
                // The array is put together anew, with no write in flight.
                if is_served && !array.is_writing && !(is_current && array.has_pod) {
                    self.offer(
                        "connect",
                        state,
                        with_slot(node, leg, Some(Slot { link, in_sync: is_current, has_answered: false })),
                    );
                }
            }
            Some(slot) => {
                if array.is_writing && !slot.has_answered && serves(slot.link) {
                    self.offer("store", state, |state| {
                        state.nodes[leg].has_write = true;
                        with_slot(node, leg, Some(Slot { has_answered: true, ..slot }))(state);
                    });
                }
                let is_source = |other: &usize| {
                    array.slots[*other]
                        .is_some_and(|slot| slot.in_sync && state.nodes[*other].exports & 1 << slot.link != 0)
                };
                if let Some(source) = (0..self.nodes).find(is_source)
                    && !slot.in_sync
                    && !array.is_writing
                    && serves(slot.link)
                {
                    self.offer("resync", state, |state| {
                        state.nodes[leg].has_write = state.nodes[source].has_write;
                        with_slot(node, leg, Some(Slot { in_sync: true, ..slot }))(state);
                    });
                }
                if slot.link != link || !self.keeps(Rule::Gates) {
                    self.offer("open a gate", state, with_slot(node, leg, None));
                }
                if slot.in_sync || !self.keeps(Rule::ResyncFirst) {
                    self.write("admit", state, node, |record, _| record.admit(&link_text(leg, slot.link)));
                }
            }
        }
        if link > 0 {
            self.write("cut", state, node, |record, _| _ = record.cut(&link_text(leg, link)));
        } else {
            self.write("invite", state, node, |record, link| record.invite(NAMES[leg], link_text(leg, link)));
        }
    }

    /// A primary's write of the record.
    fn write(&mut self, step: &'static str, state: State, node: usize, change: impl FnOnce(&mut Membership, Link)) {
        let known = state.nodes[node].array.unwrap().known;
        if (known == state.record || !self.keeps(Rule::ConditionalWrites))
            && let Some(record) = self.changed(known, change)
        {
            self.offer(step, state, |state| {
                state.record = record;
                state.nodes[node].array.as_mut().unwrap().known = record;
            });
        }
    }

    fn fault_in(&self, state: &State) -> Option<&'static str> {
        let lacks_it = |leg: usize| self.is_current(state.record, leg) && !state.nodes[leg].has_write;
        match state.is_acknowledged {
            true if (0..self.nodes).any(lacks_it) => Some("a write is lost"),
            true if state.has_two_writers => Some("two nodes write"),
            _ => None,
        }
    }
}

/// Returns the number of states, or the first fault with the steps that lead to it.
fn check(legs: usize, nodes: usize, epochs: i64, without: Option<Rule>) -> Result<usize, String> {
    let mut checker =
        Checker { nodes, epochs, without, records: Vec::new(), numbers: HashMap::new(), next: Vec::new() };
    let first = State { record: checker.number(Membership::of(NAMES[..legs].iter().copied())), ..State::default() };
    let (mut seen, mut trail) = (HashSet::from([first]), vec![("", 0)]);
    let mut unvisited = VecDeque::from([(first, 0)]);
    while let Some((state, mut place)) = unvisited.pop_front() {
        if let Some(fault) = checker.fault_in(&state) {
            let mut steps = Vec::new();
            while place > 0 {
                steps.insert(0, trail[place].0);
                place = trail[place].1;
            }
            return Err(format!("{fault} after: {}", steps.join(", ")));
        }
        checker.steps(state);
        for (step, next) in checker.next.drain(..).filter(|(_, next)| seen.insert(*next)) {
            unvisited.push_back((next, trail.len()));
            trail.push((step, place));
        }
    }
    assert!(seen.iter().any(|state| state.is_acknowledged), "no write was ever acknowledged");
    Ok(seen.len())
}

#[test]
fn with_two_legs_no_write_is_lost_and_one_node_writes() {
    println!("{} states", check(2, 2, 5, None).unwrap());
}

#[test]
fn with_three_legs_no_write_is_lost_and_one_node_writes() {
    println!("{} states", check(3, 3, 2, None).unwrap());
}

#[test]
fn every_rule_is_needed() {
    for rule in [Rule::Gates, Rule::Fence, Rule::ConditionalWrites, Rule::ResyncFirst, Rule::KillFirst] {
        println!("without {rule:?}, {}", check(2, 2, 5, Some(rule)).expect_err(&format!("{rule:?} is not needed")));
    }
}

#[test]
#[ignore = "takes minutes: make protocol"]
fn in_a_longer_history_the_same_holds() {
    println!("two legs, 6 epochs: {} states", check(2, 2, 6, None).unwrap());
}

#[test]
#[ignore = "takes minutes: make protocol"]
fn in_a_longer_history_of_three_legs_the_same_holds() {
    println!("three legs, 3 epochs: {} states", check(3, 3, 3, None).unwrap());
}

#[test]
#[ignore = "takes minutes: make protocol"]
fn with_a_primary_that_has_no_leg_the_same_holds() {
    println!("two legs on three nodes, 3 epochs: {} states", check(2, 3, 3, None).unwrap());
}
