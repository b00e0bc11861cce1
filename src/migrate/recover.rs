//! Rebuilds records and PersistentVolumes from what storage says about itself. It destroys no storage, and a run
//! that is cut short can be repeated: each volume's record is written last.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    fmt,
    sync::Arc,
};

use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

use super::persistent_volume;
use crate::{
    cluster::{Agents, Owners, Search, is_retained},
    model::{
        error::{Error, Result},
        id::RecordKey,
        limits::IoLimits,
        record::{Record, State},
        size::Bytes,
        sweep::{Contents, Errand, Stray},
    },
    store::{Selection, Store, kube_api::call},
};

pub struct Recovery {
    pub agents: Agents,
    pub store: Arc<dyn Store>,
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// What was found and cannot be recovered, with the reason.
    pub left: Vec<String>,
}

/// What one volume or snapshot needs.
pub struct Step {
    /// As it is to be.
    record: Record,
    writing: Writing,
    volume: Option<Volume>,
}

#[derive(PartialEq)]
enum Writing {
    Nothing,
    NewRecord,
    MovedFrom(String),
}

enum Volume {
    New { name: String, claim: Option<ObjectReference>, binds: bool },
    Moved(Box<PersistentVolume>),
}

/// What earlier steps, and the PersistentVolumes that exist, have taken.
struct Taken {
    names: HashSet<String>,
    /// Claims that do not exist yet, or are not bound yet, by namespace and name.
    claims: HashSet<(String, String)>,
}

impl Recovery {
    pub async fn plan(&self, search: &Search) -> Result<Plan> {
        let records = self.store.list(Selection::All).await?;
        let owners = Owners::read(&self.agents.client).await?;
        let mut known: HashMap<RecordKey, Record> =
            records.iter().map(|record| (record.key().clone(), record.clone())).collect();
        let (mut plan, mut taken, mut seen) = (Plan::default(), Taken::by(&owners), HashSet::new());

        // Of two volumes that were made for one name, the one that holds data comes first, and then the newer.
        let mut strays: Vec<(&String, &Stray)> = search
            .reports
            .iter()
            .flat_map(|(node, report)| report.sweep.strays.iter().map(move |stray| (node, stray)))
            .collect();
        strays.sort_by_key(|(_, stray)| (stray.contents, Reverse(stray.label.made_at)));
        for (node, stray) in strays.into_iter().filter(|(_, stray)| seen.insert(stray.id().clone())) {
            let (id, found) = (stray.id(), stray.record(node));
            let has_volume = owners.volumes.contains_key(&id.to_string());
            let (record, writing) = match known.get(id.key()) {
                _ if found.size() == Bytes(0) || stray.contents == Contents::Unfinished && !has_volume => {
                    plan.left.push(format!("{id} was never finished"));
                    continue;
                }
                Some(other) if other.id() != id => {
                    plan.left.push(format!("{id} has been replaced by {}; see `cistern orphans`", other.id()));
                    continue;
                }
                Some(old) if !id.key().kind.is_local() || old.spec.node == *node => continue,
                Some(old) if !self.has_left(old, search).await? => {
                    plan.left.push(format!("{id} is on node {node}, but node {} may still have it too", old.spec.node));
                    continue;
                }
                Some(old) => (moved(old, &found), Writing::MovedFrom(old.spec.node.clone())),
                None => (found, Writing::NewRecord),
            };
            known.insert(id.key().clone(), record.clone());
            plan.steps.push(Step::new(record, writing, &owners, &mut taken));
        }
        for record in
            records.into_iter().filter(|record| record.spec.state == State::Kept && !seen.contains(record.id()))
        {
            let step = Step::new(record, Writing::Nothing, &owners, &mut taken);
            plan.steps.extend(step.volume.is_some().then_some(step));
        }
        Ok(plan)
    }

    /// Two nodes can see one volume group. Then nothing has moved.
    async fn has_left(&self, old: &Record, search: &Search) -> Result<bool> {
        if !search.reports.contains_key(&old.spec.node) {
            return Ok(!search.silent.contains(&old.spec.node));
        }
        let errand = Errand { examine_pool: old.pool().map(String::from), ..Errand::default() };
        let answer = self.agents.ask(&old.spec.node, errand).await?;
        Ok(answer.is_some_and(|report| report.sweep.lost.contains_key(&old.id().to_string())))
    }

    /// Comes before the steps: a disk that was used elsewhere may return to a mark that would permit a format.
    pub async fn close_marks(&self, plan: &Plan) -> Result<()> {
        let mut errands: HashMap<&str, Errand> = HashMap::new();
        for Step { record, .. } in plan.steps.iter().filter(|step| step.writing != Writing::Nothing) {
            if record.key().kind.is_local() {
                errands.entry(&record.spec.node).or_default().close.push(record.id().clone());
            }
        }
        for (node, errand) in errands {
            let wanted = errand.close.clone();
            if self.agents.ask(node, errand).await?.is_none_or(|report| report.sweep.closed != wanted) {
                return Err(Error::Waiting(format!("the agent on node {node} to close its format marks; see its log")));
            }
        }
        Ok(())
    }

    pub async fn carry_out(&self, Step { record, writing, volume }: &Step) -> Result<()> {
        match volume {
            Some(Volume::New { name, claim, .. }) => {
                persistent_volume::create(&self.agents.client, name, record, claim.clone()).await?;
            }
            Some(Volume::Moved(volume)) => {
                persistent_volume::move_to_node_of(&self.agents.client, volume, record).await?;
            }
            None => {}
        }
        match writing {
            Writing::Nothing => Ok(()),
            Writing::NewRecord => {
                let limits = self.limits_of(record).await;
                let record = record.with(|record| (record.spec.limits, record.status.limits) = (limits, limits));
                self.store.insert(record.spec, record.status).await.map(drop)
            }
            // Replacing its PersistentVolume has changed the record meanwhile.
            Writing::MovedFrom(_) => {
                let write = async || match self.store.find(record.id()).await? {
                    Some(old) => self.store.update(&moved(&old, record)).await.map(|_| true),
                    None => Ok(true),
                };
                super::definitions::until(&format!("record {} to stay unchanged", record.key()), write).await
            }
        }
    }

    /// A class that cannot be read gives no limits, since the data matters more.
    async fn limits_of(&self, record: &Record) -> IoLimits {
        let Some(name) = &record.spec.terms.attributes_class else { return IoLimits::default() };
        for version in ["v1", "v1beta1"] {
            let kind =
                ApiResource::from_gvk(&GroupVersionKind::gvk("storage.k8s.io", version, "VolumeAttributesClass"));
            let api = Api::<DynamicObject>::all_with(self.agents.client.clone(), &kind);
            if let Ok(class) = call("read class", name, api.get(name)).await {
                let parameters = serde_json::from_value(class.data["parameters"].clone()).unwrap_or_default();
                return IoLimits::parse(&parameters).unwrap_or_default();
            }
        }
        IoLimits::default()
    }
}

fn moved(old: &Record, found: &Record) -> Record {
    old.with(|record| {
        record.spec.node.clone_from(&found.spec.node);
        (record.status.allocation, record.status.obstacle) = (found.status.allocation.clone(), None);
        if record.spec.state == State::Retired {
            record.spec.state = State::Kept;
        }
    })
}

impl Step {
    fn new(mut record: Record, writing: Writing, owners: &Owners, taken: &mut Taken) -> Self {
        let volume = match owners.volumes.get(&record.id().to_string()) {
            Some(volume) => {
                record.spec.retain = is_retained(volume);
                record.spec.terms.attributes_class =
                    volume.spec.as_ref().and_then(|spec| spec.volume_attributes_class_name.clone());
                persistent_volume::is_on_another_node(volume, &record).then(|| Volume::Moved(volume.clone().into()))
            }
            None if record.key().kind.is_snapshot() || !record.is_usable() => None,
            None => {
                record.spec.retain = true;
                Some(taken.new_volume(&record, owners, writing == Writing::NewRecord))
            }
        };
        Self { record, writing, volume }
    }
}

impl Taken {
    fn by(owners: &Owners) -> Self {
        let waiting = owners.volumes.values().filter_map(|volume| volume.spec.as_ref()?.claim_ref.clone());
        let claims = waiting.filter(|claim| claim.uid.is_none()).filter_map(|claim| claim.namespace.zip(claim.name));
        Self { names: owners.volumes.values().map(ResourceExt::name_any).collect(), claims: claims.collect() }
    }

    /// A volume goes to the claim that names it. If its record was lost too, it waits for a claim of its old name.
    /// Any other keeps the UID of a claim that is gone, so that it is Released and nothing can bind to it.
    fn new_volume(&mut self, record: &Record, owners: &Owners, may_wait: bool) -> Volume {
        let spec = &record.spec;
        let is_valid = spec
            .volume_name
            .split(['-', '.'])
            .all(|part| !part.is_empty() && part.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit()));
        let has_own_name = is_valid && self.names.insert(spec.volume_name.clone());
        let name = if has_own_name { spec.volume_name.clone() } else { record.id().to_string() };
        let reference = |namespace: &str, name: &str, uid: Option<&str>| ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("PersistentVolumeClaim".into()),
            namespace: Some(namespace.into()),
            name: Some(name.into()),
            uid: uid.map(String::from),
            ..ObjectReference::default()
        };
        let Some(made_for) = spec.claim.as_ref().filter(|_| has_own_name) else {
            return Volume::New { name, claim: Some(reference("default", "unknown", Some("unknown"))), binds: false };
        };
        let is_free = owners.namesake(made_for).is_none_or(|claim| !claim.is_settled());
        let (uid, binds) = match owners.claim_of(spec) {
            Some(claim) => (Some(claim.reference.uid.as_str()), true),
            None if may_wait && is_free && self.claims.insert((made_for.namespace.clone(), made_for.name.clone())) => {
                (None, true)
            }
            None => (Some(made_for.uid.as_str()), false),
        };
        Volume::New { name, claim: Some(reference(&made_for.namespace, &made_for.name, uid)), binds }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { record, writing, volume } = self;
        let record_part = match writing {
            Writing::Nothing => None,
            Writing::NewRecord if record.key().kind.is_local() => {
                Some(format!("new record on node {}", record.spec.node))
            }
            Writing::NewRecord => Some("new record".into()),
            Writing::MovedFrom(old) => Some(format!("record moved from node {old} to {}", record.spec.node)),
        };
        let volume_part = volume.as_ref().map(|volume| match (volume, &record.spec.claim) {
            (Volume::New { name, binds: true, .. }, Some(claim)) => {
                format!("new PersistentVolume {name} for claim {claim}")
            }
            (Volume::New { name, .. }, _) => format!("new PersistentVolume {name}, released"),
            (Volume::Moved(volume), _) => {
                format!("PersistentVolume {} moved to node {}", volume.name_any(), record.spec.node)
            }
        });
        write!(f, "{}: {}", record.id(), record_part.into_iter().chain(volume_part).collect::<Vec<_>>().join("; "))
    }
}
