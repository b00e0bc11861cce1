//! Lets the replicated volumes that wait for a lost node go on from stale legs.

use crate::{
    admin::error::{AdminError, Result},
    kube::claims::Claims,
    model::{
        claim::ClaimName,
        record::{Record, legs},
        replication::membership::{Leg, LegState},
    },
    store::{Selection, Store, nodes::Nodes},
};

/// A volume, and the leg that is to take over.
pub struct Takeover {
    pub record: Record,
    pub node: String,
}

#[derive(Default)]
pub struct Plan {
    pub takeovers: Vec<Takeover>,
    /// A line for each volume that has no leg to go on from.
    pub left: Vec<String>,
}

/// Plans for the volumes that wait for `node`, or for the one of `claim`. Changes nothing.
pub async fn plan_failover(claims: &Claims, store: &dyn Store, node: &str, claim: Option<&ClaimName>) -> Result<Plan> {
    let mut records = store.list(Selection::Node(node)).await?;
    if let Some(claim) = claim {
        let found = claims.named(&claim.namespace, &claim.name).await?;
        let handle = if let Some(found) = found { claims.bound_handle(&found).await? } else { None };
        records.retain(|record| Some(record.id().to_string()) == handle);
    }
    let mut plan = Plan::default();
    for record in records.into_iter().filter(|record| depends_on(record, node, store.nodes())) {
        match successor(&record, node, store.nodes()).map(|leg| leg.node.clone()) {
            Some(node) => plan.takeovers.push(Takeover { record, node }),
            None => plan.left.push(format!(
                "volume {} has no other leg that is whole on a node that is ready; restore a snapshot or a backup",
                record.identity.volume_name
            )),
        }
    }
    Ok(plan)
}

impl Takeover {
    /// When the leg fell behind, in Unix seconds, if that is known.
    pub fn stale_since(&self) -> Option<i64> {
        let report = self.record.status.report_of(&self.node);
        report.away_since.into_iter().chain(report.cut_at).min()
    }

    /// Fails if a leg or the primary has changed since the plan was made.
    pub async fn carry_out(&self, store: &dyn Store) -> Result<()> {
        let overrule = |record: &mut Record| {
            if record.members() == self.record.members() {
                overrule(record, &self.node);
            }
        };
        let record = store.amend(self.record.id(), &overrule).await?;
        let era = |record: &Record| record.members().map(|members| members.era);
        if era(&record) > era(&self.record) {
            Ok(())
        } else {
            Err(AdminError::Superseded(format!("volume {}", record.id())))
        }
    }
}

/// Whether the volume cannot go on unless `node` does.
fn depends_on(record: &Record, node: &str, nodes: &Nodes) -> bool {
    let is_disputed = record.status.array.as_ref().is_some_and(|array| array.disputed_by.is_some());
    record.members().is_some_and(|members| {
        is_disputed
            || members.is_current(node) && members.current().all(|leg| leg.node == node || nodes.is_lost(&leg.node))
    })
}

/// The leg that fell behind last. One whose resync was cut short is of no point in time, and never will do.
fn successor<'a>(record: &'a Record, node: &str, nodes: &Nodes) -> Option<&'a Leg> {
    let will_do = |leg: &&Leg| {
        let is_whole =
            leg.is_current() || leg.state == LegState::Stale && !record.status.report_of(&leg.node).half_synced;
        is_whole && leg.node != node && !nodes.is_lost(&leg.node) && legs::is_ready(record, leg)
    };
    record.members()?.legs.iter().filter(will_do).max_by_key(|leg| (leg.is_current(), leg.since))
}

fn overrule(record: &mut Record, node: &str) {
    record.edit_replication(|replication| {
        replication.depose();
        replication.members.overrule(node);
    });
    legs::move_home(record, node);
    record.status.array.get_or_insert_default().disputed_by = None;
    // Each other leg then marks all its regions, since it may hold writes that are now given up.
    for leg in record.status.legs.iter_mut().filter(|leg| leg.node != node) {
        leg.report.prepared = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::replication::membership::Primary;

    /// Node `a` has gone on without `b` and then without `c`, and is lost.
    fn stranded() -> (Record, Nodes) {
        let (mut record, nodes, mut links) =
            (legs::example(&["a", "b", "c"]), Nodes::default(), ["a", "b", "c"].iter());
        record.edit_replication(|it| {
            let primary = Primary { node: "a".into(), address: [10, 0, 0, 1].into(), for_pods: true };
            it.members.promote(primary, || links.next().unwrap().to_string()).unwrap();
            assert!(it.members.cut("b") && it.members.cut("c"));
        });
        nodes.set_down("b", false);
        nodes.set_down("c", false);
        (record, nodes)
    }

    #[test]
    fn the_freshest_leg_takes_over_unless_its_resync_was_cut_short() {
        let (mut record, nodes) = stranded();
        assert!(depends_on(&record, "a", &nodes) && !depends_on(&record, "b", &nodes));
        assert_eq!(successor(&record, "a", &nodes).unwrap().node, "c");
        record.status.leg_mut("c").report.half_synced = true;
        assert_eq!(successor(&record, "a", &nodes).unwrap().node, "b");
        nodes.set_down("b", true);
        assert_eq!(successor(&record, "a", &nodes), None);
    }

    #[test]
    fn a_volume_that_has_another_current_leg_is_left_to_fail_over_by_itself() {
        assert!(!depends_on(&legs::example(&["a", "b"]), "a", &stranded().1));
    }
}
