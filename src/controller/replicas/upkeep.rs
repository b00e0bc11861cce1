//! Decides which legs a replicated volume gains and loses, as a pure function.

use std::time::Duration;

use crate::{
    controller::provision::legs::node_for_leg,
    model::{
        record::{Record, desired::State, legs, status::Phase},
        replication::{
            MAX_LEGS, Replication,
            membership::{Leg, LegState},
        },
    },
    store::nodes::Nodes,
};

pub struct Policy {
    pub replace_after: Duration,
    pub scrub_interval: Duration,
}

/// Changes `record` to what it should be, and returns a sentence for each leg that comes or goes.
pub fn upkeep(record: &mut Record, nodes: &Nodes, policy: &Policy, now: i64) -> Vec<String> {
    note_absences(record, nodes, now);
    let has_passed = |since: Option<i64>, time: Duration| {
        since.is_some_and(|since| now.saturating_sub(since) >= time.as_secs().cast_signed())
    };
    let is_disputed = record.status.array.as_ref().is_some_and(|array| array.disputed_by.is_some());
    let is_open = record.desired.state == State::Kept && record.intake().is_none() && !record.is_fenced();
    if !is_open || is_disputed {
        return dismiss_absent_founders(record);
    }
    if !in_service(record).contains(&record.placement.node)
        && let Some(node) = in_service(record).first()
    {
        legs::move_home(record, node);
    }
    if record.status.phase != Phase::Ready || in_service(record).is_empty() {
        return Vec::new();
    }
    let overdue: Vec<String> = legs_of(record)
        .filter(|leg| has_passed(record.status.report_of(&leg.node).away_since, policy.replace_after))
        .filter(|leg| !is_resyncing(record, leg))
        .map(|leg| leg.node.clone())
        .collect();
    forget_tombstones(record, &overdue);
    let news = dismiss_surplus(record, &overdue).into_iter().chain(add_missing(record, nodes, &overdue)).collect();

    let scrubbed_at = *record.status.array.get_or_insert_default().scrubbed_at.get_or_insert(now);
    let is_whole = in_service(record).len() == legs_of(record).count().max(2);
    let is_reachable = |leg: &Leg| legs::is_ready(record, leg) && !record.status.report_of(&leg.node).is_down;
    let needs_resync = legs_of(record).any(|leg| leg.is_behind() && is_reachable(leg));
    record.edit_replication(|replication| {
        replication.needs_scrub = is_whole && has_passed(Some(scrubbed_at), policy.scrub_interval);
        replication.needs_upkeep = needs_resync || replication.needs_scrub;
    });
    news
}

fn legs_of(record: &Record) -> impl Iterator<Item = &Leg> {
    record.members().into_iter().flat_map(|members| &members.legs)
}

/// The nodes of the current legs that can be used now.
fn in_service(record: &Record) -> Vec<String> {
    let is_up =
        |leg: &&Leg| leg.is_current() && legs::is_ready(record, leg) && !record.status.report_of(&leg.node).is_down;
    legs_of(record).filter(is_up).map(|leg| leg.node.clone()).collect()
}

fn is_resyncing(record: &Record, leg: &Leg) -> bool {
    leg.is_behind() && legs::serving(record, leg).is_some() && !record.status.report_of(&leg.node).is_down
}

fn note_absences(record: &mut Record, nodes: &Nodes, now: i64) {
    for leg in legs_of(record).cloned().collect::<Vec<_>>() {
        let (storage, is_silent) =
            (legs::storage_on(record, &leg.node), leg.link.is_some() && legs::serving(record, &leg).is_none());
        let is_failing = leg.node != record.placement.node && (storage.failure.is_some() || storage.obstacle.is_some());
        let report = &mut record.status.leg_mut(&leg.node).report;
        report.is_down = nodes.is_lost(&leg.node);
        let is_late = !leg.is_current() && (report.cuts > 0 || is_silent || storage.phase == Phase::Pending);
        report.away_since = (report.is_down || is_failing || is_late).then(|| report.away_since.unwrap_or(now));
    }
}

/// Lets a new volume do without a leg whose node was lost before it could make that leg.
fn dismiss_absent_founders(record: &mut Record) -> Vec<String> {
    let is_absent = |leg: &&Leg| {
        let is_unmade = leg.is_current() && leg.node != record.placement.node && !legs::is_ready(record, leg);
        is_unmade && record.is_usable() && record.status.report_of(&leg.node).is_down
    };
    let absent: Vec<String> = legs_of(record).filter(is_absent).map(|leg| leg.node.clone()).collect();
    absent.iter().filter_map(|node| dismiss(record, node)).collect()
}

/// Gives a node whose leg could not be made another try.
fn forget_tombstones(record: &mut Record, overdue: &[String]) {
    for node in overdue {
        let is_leaving = legs_of(record).any(|leg| leg.node == *node && leg.state == LegState::Leaving);
        if let Some(rest) = legs::without(record, node).filter(|_| is_leaving && legs::is_tombstone(record, node)) {
            *record = rest;
        }
    }
}

/// A leg goes only when enough others are in service, or if it never got any data.
fn dismiss_surplus(record: &mut Record, overdue: &[String]) -> Vec<String> {
    let Some(Replication { wanted, members, .. }) = record.replication() else { return Vec::new() };
    let mut kept = in_service(record);
    kept.retain(|node| !overdue.contains(node) && !record.status.report_of(node).is_moving);
    kept.sort_by_key(|node| (members.primary_on(node).is_none(), *node != record.placement.node));
    kept.truncate((*wanted).into());
    let has_enough = kept.len() == usize::from(*wanted);
    let is_surplus = |leg: &&Leg| {
        let is_failed_start = leg.state == LegState::Blank && overdue.contains(&leg.node);
        leg.state != LegState::Leaving && (has_enough && !kept.contains(&leg.node) || is_failed_start)
    };
    let surplus: Vec<String> = members.legs.iter().filter(is_surplus).map(|leg| leg.node.clone()).collect();
    surplus.iter().filter_map(|node| dismiss(record, node)).collect()
}

fn dismiss(record: &mut Record, node: &str) -> Option<String> {
    let is_dismissed = record.edit_replication(|replication| replication.members.dismiss(node))?;
    legs::settle_home(record);
    is_dismissed.then(|| format!("its leg on node {node} is being removed"))
}

fn add_missing(record: &mut Record, nodes: &Nodes, overdue: &[String]) -> Option<String> {
    let present: Vec<&Leg> = legs_of(record).filter(|leg| leg.state != LegState::Leaving).collect();
    let stays = |leg: &&&Leg| !overdue.contains(&leg.node) && !record.status.report_of(&leg.node).is_moving;
    let staying: Vec<&str> = present.iter().filter(stays).map(|leg| leg.node.as_str()).collect();
    if staying.len() >= record.replication()?.wanted.into() || present.len() >= MAX_LEGS {
        return None;
    }
    let node = node_for_leg(&nodes.all(), record, &staying)?;
    record.edit_replication(|replication| replication.members.add(&node));
    Some(format!("it gets a leg on node {node}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{controller::provision::legs::tests::report, model::replication::membership::Primary};

    const POLICY: Policy = Policy { replace_after: Duration::from_mins(10), scrub_interval: Duration::from_hours(1) };

    struct Case(Record, Nodes);

    impl Case {
        fn new(legs: &[&str]) -> Self {
            let nodes = Nodes::default();
            for node in ["a", "b", "c"] {
                nodes.set_report(node, Some(report("zone", 1 << 40)));
                nodes.set_down(node, false);
            }
            Self(legs::example(legs), nodes)
        }

        /// The first letters of the legs' states, by node, and the home.
        fn at(&mut self, now: i64) -> String {
            upkeep(&mut self.0, &self.1, &POLICY, now);
            let states = legs_of(&self.0).map(|leg| format!("{}{:.1} ", leg.node, format!("{:?}", leg.state)));
            states.chain([format!("at {}", self.0.placement.node)]).collect()
        }

        fn resync(&mut self, node: &str) {
            self.0.status.leg_mut(node).storage = Some(self.0.status.storage());
            self.0.edit_replication(|Replication { members, .. }| {
                let primary = Primary { node: "other".into(), address: [10, 0, 0, 9].into(), for_pods: true };
                members.promote(primary, String::new).unwrap();
                members.invite(node, "link".into());
                members.note_seeded("link");
                members.admit("link");
            });
        }
    }

    #[test]
    fn a_leg_that_stays_away_is_replaced_and_goes_only_once_its_successor_is_current() {
        let mut case = Case::new(&["a", "b"]);
        case.1.set_down("a", true);
        assert_eq!([case.at(0), case.at(599)], ["aC bC at b"; 2]);
        assert_eq!([case.at(600), case.at(601)], ["aC bC cB at b"; 2]);
        case.resync("c");
        assert_eq!(case.at(700), "aL bC cC at b");
    }

    #[test]
    fn a_leg_that_comes_back_in_time_stays() {
        let mut case = Case::new(&["a", "b"]);
        case.1.set_down("b", true);
        case.at(0);
        case.1.set_down("b", false);
        assert_eq!(case.at(900), "aC bC at a");
    }

    #[test]
    fn nothing_is_replaced_while_no_current_leg_is_in_service_or_a_node_only_lacks_its_agent() {
        let mut case = Case::new(&["a", "b"]);
        case.1.set_report("b", None);
        assert_eq!([case.at(0), case.at(900)], ["aC bC at a"; 2]);
        case.1.set_down("a", true);
        case.1.set_down("b", true);
        assert_eq!([case.at(1000), case.at(9000)], ["aC bC at a"; 2]);
    }

    #[test]
    fn a_move_and_a_change_of_the_number_never_leave_fewer_legs_than_are_wanted() {
        let mut case = Case::new(&["a", "b"]);
        case.0.status.leg_mut("a").report.is_moving = true;
        assert_eq!(case.at(0), "aC bC cB at a");
        case.resync("c");
        assert_eq!(case.at(1), "aL bC cC at b");
        case.0.edit_replication(|replication| replication.wanted = 1);
        assert_eq!(case.at(2), "aL bC cL at b");
    }

    #[test]
    fn a_scrub_is_due_after_its_interval() {
        let mut case = Case::new(&["a", "b"]);
        let due = [0, 3599, 3600].map(|now| (case.at(now), case.0.replication().unwrap().needs_upkeep).1);
        assert_eq!(due, [false, false, true]);
    }
}
