//! Works out what a recovery would write, and what it must leave as it is. Writes no record or PersistentVolume.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use super::{
    binding::{Taken, Volumes},
    step::{RecordChange, Step, placed},
    verdict::{Verdict, place},
};
use crate::{
    admin::{
        agents::{Agents, Search},
        error::Result,
    },
    kube::owners::Owners,
    model::{
        cluster::Owner,
        id::{RecordKey, VolumeId},
        orphan::OrphanStorage,
        record::{Record, desired::State},
    },
    store::{Selection, Store},
};

/// The nodes that report each orphan.
type Sightings<'a> = HashMap<&'a VolumeId, Vec<(&'a String, &'a OrphanStorage)>>;

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// What was found and cannot be recovered, with the reason.
    pub left: Vec<String>,
}

impl Plan {
    pub fn ids(&self) -> Vec<&VolumeId> {
        self.steps.iter().map(|step| step.record.id()).collect()
    }
}

pub async fn plan_recovery(
    agents: &Agents,
    store: &dyn Store,
    from_clusters: &[String],
    search: &Search,
) -> Result<Plan> {
    let records = store.list(Selection::All).await?;
    let mut volumes = Volumes::new();
    let owners = Owners::read_with(&agents.client, |handle, volume| drop(volumes.insert(handle, volume))).await?;
    let mut known: HashMap<RecordKey, Record> =
        records.iter().map(|record| (record.key().clone(), record.clone())).collect();
    let (mut plan, mut taken) = (Plan::default(), Taken::by(&volumes));
    let mut sightings = Sightings::new();
    for (node, report) in &search.reports {
        for orphan in &report.sweep.orphans {
            sightings.entry(orphan.id()).or_default().push((node, orphan));
        }
    }
    plan.left = leave_other_clusters(from_clusters, &mut sightings, &volumes);
    // Of two volumes that were made for one name, the one that holds data comes first, and then the newer.
    let mut in_order: Vec<&Vec<(&String, &OrphanStorage)>> = sightings.values().collect();
    in_order.sort_by_key(|seen| (seen[0].1.contents, Reverse(seen[0].1.label.made_at), seen[0].1.id()));
    for seen in in_order {
        let id = seen[0].1.id();
        match place(agents, seen, known.get(id.key()), &volumes, search).await? {
            Verdict::Write(record, change) => {
                known.insert(id.key().clone(), *record.clone());
                plan.steps.push(Step::new(*record, change, &owners, &volumes, &mut taken));
            }
            Verdict::Leave(why) => plan.left.push(format!("{id} {why}")),
            Verdict::InOrder => {}
        }
    }
    for record in records.into_iter().filter(|record| !sightings.contains_key(record.id())) {
        let change = match record.desired.state {
            // A move has withdrawn this volume's PersistentVolume, or has yet to give it one.
            State::Kept if record.is_fenced() || record.intake().is_some() && record.mirror().is_none() => {
                continue;
            }
            State::Kept => RecordChange::Nothing,
            // The retirement was cut short, and the node is back.
            State::Retired if search.reports.contains_key(&record.placement.node) => RecordChange::Reinstated,
            _ => continue,
        };
        let step = Step::new(placed(&record, &record), change, &owners, &volumes, &mut taken);
        plan.steps.extend((step.volume.is_some() || step.change != RecordChange::Nothing).then_some(step));
    }
    Ok(plan)
}

/// Removes from `sightings` the storage of clusters that may still be running. Returns a line for each such cluster, on
/// how to take its storage over all the same.
fn leave_other_clusters(from_clusters: &[String], sightings: &mut Sightings<'_>, volumes: &Volumes) -> Vec<String> {
    let clusters_that_are = |owner: Owner| -> HashSet<&String> {
        let orphans = sightings.values().flatten().map(|(_, orphan)| *orphan);
        orphans.filter(|orphan| orphan.owner == owner).filter_map(|orphan| orphan.label.cluster.as_ref()).collect()
    };
    // One node that has left a cluster speaks for that cluster's directories, which any node may have listed.
    let (earlier, live) = (clusters_that_are(Owner::EarlierCluster), clusters_that_are(Owner::LiveCluster));
    let mut counts = BTreeMap::<&String, usize>::new();
    sightings.retain(|id, seen| {
        let orphan = seen[0].1;
        let Some(uid) = orphan.label.cluster.as_ref().filter(|_| orphan.owner.is_foreign()) else { return true };
        let has_left = if id.is_local() {
            orphan.owner == Owner::EarlierCluster
        } else {
            earlier.contains(uid) && !live.contains(uid)
        };
        let is_taken = has_left || from_clusters.contains(uid) || volumes.contains_key(&id.to_string());
        if !is_taken {
            *counts.entry(uid).or_default() += 1;
        }
        is_taken
    });
    let advice = |(uid, count)| {
        format!(
            "{count} of cluster {uid}; if that cluster is gone for good, run `cistern recover --from-cluster {uid}`"
        )
    };
    counts.into_iter().map(advice).collect()
}
