//! What a recovery would write, and what it must leave as it is.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use kube::{Api, ResourceExt};

use super::{Plan, Recovery, Step, Volume, Writing, placed};
use crate::{
    admin::{
        agents::Search,
        binding::{Taken, Volumes},
        error::Result,
        persistent_volume,
    },
    kube::{
        api::{call, unless_gone},
        claims::bound_claim,
        owners::Owners,
        tenure::tenure_of,
    },
    model::{
        agent_request::AgentRequest,
        claim::ClaimName,
        cluster::Owner,
        grant::{Grant, Right},
        handle::Handle,
        id::{RecordKey, VolumeId},
        node::short_name,
        orphan::{Contents, OrphanStorage},
        record::{Record, desired::State},
        size::Bytes,
    },
    store::Selection,
};

/// The nodes that report each orphan.
type Sightings<'a> = HashMap<&'a VolumeId, Vec<(&'a String, &'a OrphanStorage)>>;

enum Verdict {
    Write(Box<Record>, Writing),
    Leave(String),
    InOrder,
}

impl Recovery {
    pub async fn plan(&self, search: &Search) -> Result<Plan> {
        let records = self.store.list(Selection::All).await?;
        let mut volumes = Volumes::new();
        let owners =
            Owners::read_with(&self.agents.client, |handle, volume| drop(volumes.insert(handle, volume))).await?;
        let mut known: HashMap<RecordKey, Record> =
            records.iter().map(|record| (record.key().clone(), record.clone())).collect();
        let (mut plan, mut taken) = (Plan::default(), Taken::by(&volumes));
        let mut sightings = Sightings::new();
        for (node, report) in &search.reports {
            for orphan in &report.sweep.orphans {
                sightings.entry(orphan.id()).or_default().push((node, orphan));
            }
        }
        plan.left = self.leave_other_clusters(&mut sightings, &volumes);
        // Of two volumes that were made for one name, the one that holds data comes first, and then the newer.
        let mut in_order: Vec<&Vec<(&String, &OrphanStorage)>> = sightings.values().collect();
        in_order.sort_by_key(|seen| (seen[0].1.contents, Reverse(seen[0].1.label.made_at), seen[0].1.id()));
        for seen in in_order {
            let id = seen[0].1.id();
            match self.place(seen, known.get(id.key()), &volumes, search).await? {
                Verdict::Write(record, writing) => {
                    known.insert(id.key().clone(), *record.clone());
                    plan.steps.push(Step::new(*record, writing, (&owners, &volumes), &mut taken));
                }
                Verdict::Leave(why) => plan.left.push(format!("{id} {why}")),
                Verdict::InOrder => {}
            }
        }
        for record in records.into_iter().filter(|record| !sightings.contains_key(record.id())) {
            let writing = match record.desired.state {
                // A move has taken its PersistentVolume away, or has yet to give it one.
                State::Kept if record.is_fenced() || record.intake().is_some() && record.mirror().is_none() => {
                    continue;
                }
                State::Kept => Writing::Nothing,
                // The retirement was cut short, and its node is back.
                State::Retired if search.reports.contains_key(&record.placement.node) => Writing::Reinstated,
                _ => continue,
            };
            let step = Step::new(placed(&record, &record), writing, (&owners, &volumes), &mut taken);
            plan.steps.extend((step.volume.is_some() || step.writing != Writing::Nothing).then_some(step));
        }
        Ok(plan)
    }

    /// Takes out the storage of clusters that may still be running, and says how to take it over all the same.
    fn leave_other_clusters(&self, sightings: &mut Sightings<'_>, volumes: &Volumes) -> Vec<String> {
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
            let is_taken = has_left || self.from_clusters.contains(uid) || volumes.contains_key(&id.to_string());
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

    /// `seen` are the nodes that report one orphan, and `old` is the record that has its name.
    async fn place(
        &self,
        seen: &[(&String, &OrphanStorage)],
        old: Option<&Record>,
        volumes: &Volumes,
        search: &Search,
    ) -> Result<Verdict> {
        let id = seen[0].1.id();
        let (volume, is_local) = (volumes.get(&id.to_string()), id.is_local());
        let pinned_elsewhere = |found: &Record| persistent_volume::other_node(volume?, found);
        let at_home = seen.iter().find(|(node, orphan)| {
            volume.is_some() && !id.is_share() && pinned_elsewhere(&orphan.record(node)).is_none()
        });
        if is_local && seen.len() > 1 && at_home.is_none() {
            return Ok(Verdict::Leave(format!("is on both node {} and node {}", seen[0].0, seen[1].0)));
        }
        let (node, orphan) = *at_home.unwrap_or(&seen[0]);
        let found = orphan.record(node);
        let is_unfinished = matches!(orphan.contents, Contents::Suspect | Contents::Unfinished);
        let still_there = |old: &str| {
            Verdict::Leave(format!("is on node {node}, but node {old} may still have it too; if not, delete that Node"))
        };
        Ok(match old {
            _ if found.size() == Bytes(0)
                || is_unfinished && old.is_none() && (volume.is_none() || orphan.label.unfinished) =>
            {
                Verdict::Leave("was never finished".into())
            }
            Some(other) if other.id() != id => {
                Verdict::Leave(format!("has been replaced by {}; see `cistern orphans`", other.id()))
            }
            Some(old) if !is_local || old.placement.node == *node => Verdict::InOrder,
            Some(old) if !self.has_left(old, search).await? => still_there(&old.placement.node),
            Some(old) => Verdict::Write(placed(old, &found).into(), Writing::MovedFrom(old.placement.node.clone())),
            None => {
                let unheard = search.silent.iter().chain(&search.down);
                match unheard.into_iter().find(|old| Some(&short_name(old)) == pinned_elsewhere(&found)) {
                    Some(old) if !self.is_deleted(old).await? => still_there(old),
                    _ => Verdict::Write(found.into(), Writing::NewRecord),
                }
            }
        })
    }

    /// Two nodes can see one volume group, and a node that is not ready may only be cut off.
    async fn has_left(&self, old: &Record, search: &Search) -> Result<bool> {
        if !search.reports.contains_key(&old.placement.node) {
            return self.is_deleted(&old.placement.node).await;
        }
        let request = AgentRequest { examine_pool: old.pool().map(String::from), ..AgentRequest::default() };
        let answer = self.agents.ask(&old.placement.node, request).await?;
        Ok(answer.is_some_and(|report| report.sweep.lost.contains_key(&old.id().to_string())))
    }

    async fn is_deleted(&self, node: &str) -> Result<bool> {
        let api = Api::<Node>::all(self.agents.client.clone());
        Ok(call("read node", node, unless_gone(api.get(node))).await?.is_none())
    }
}

impl Step {
    fn new(mut record: Record, writing: Writing, (owners, volumes): (&Owners, &Volumes), taken: &mut Taken) -> Self {
        if writing == Writing::NewRecord {
            let grants = grants_of(&record, volumes);
            record.edit_volume(|volume| volume.grants = grants);
        }
        let volume = match volumes.get(&record.id().to_string()) {
            Some(volume) => {
                record.desired.tenure = tenure_of(volume, &record);
                record.identity.terms.attributes_class =
                    volume.spec.as_ref().and_then(|spec| spec.volume_attributes_class_name.clone());
                persistent_volume::other_node(volume, &record).map(|_| Volume::Moved(volume.clone().into()))
            }
            None if record.id().is_snapshot() || !record.is_usable() => None,
            None => {
                record.desired.tenure.retain = true;
                Some(Volume::New(taken.bind(&record, owners, writing == Writing::NewRecord).into()))
            }
        };
        Self { record, writing, volume }
    }
}

/// They start withdrawn, and the controller gives back what both sides still agree on.
fn grants_of(record: &Record, volumes: &Volumes) -> Vec<Grant> {
    let from = record.identity.claim.clone().map(ClaimName::from).unwrap_or_default();
    let granted = volumes.iter().filter(|(handle, _)| Handle::parse(handle).is_grant_of(record.id()));
    let grant = |(_, volume): (_, &PersistentVolume)| {
        Some(Grant {
            claim: bound_claim(volume)?,
            volume_name: volume.name_any(),
            from: from.clone(),
            right: Right::Withdrawn,
            evict_until: None,
        })
    };
    granted.filter_map(grant).collect()
}
