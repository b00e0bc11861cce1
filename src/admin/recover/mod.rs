//! Rebuilds records and PersistentVolumes from what storage says about itself. It destroys no storage, and a run
//! that is cut short can be repeated: each volume's record is written last.

mod plan;

use std::{collections::HashMap, fmt, sync::Arc};

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

use super::{
    agents::Agents,
    binding::Binding,
    error::{AdminError, Result},
    persistent_volume,
    wait::until,
};
use crate::{
    kube::api::call,
    model::{
        agent_request::AgentRequest,
        error::ModelError,
        id::VolumeId,
        limits::IoLimits,
        record::{Record, desired::State},
    },
    store::Store,
};

pub struct Recovery {
    pub agents: Agents,
    pub store: Arc<dyn Store>,
    /// The UIDs of clusters that an administrator has declared gone.
    pub from_clusters: Vec<String>,
}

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
    Reinstated,
}

enum Volume {
    New(Box<Binding>),
    Moved(Box<PersistentVolume>),
}

impl Recovery {
    /// Comes before the steps: a disk that was used elsewhere may return to a mark that would permit a format.
    pub async fn close_marks(&self, plan: &Plan) -> Result<()> {
        let mut requests: HashMap<&str, AgentRequest> = HashMap::new();
        for Step { record, .. } in plan.steps.iter().filter(|step| step.writing != Writing::Nothing) {
            // A record that says so knows that its storage is unfinished.
            if record.id().is_local() && record.is_usable() && record.intake().is_none() {
                requests.entry(&record.placement.node).or_default().close.push(record.id().clone());
            }
        }
        for (node, request) in requests {
            let wanted = request.close.clone();
            if self.agents.ask(node, request).await?.is_none_or(|report| report.sweep.closed != wanted) {
                return Err(ModelError::Waiting(format!(
                    "the agent on node {node} to close its format marks; see its log"
                ))
                .into());
            }
        }
        Ok(())
    }

    pub async fn carry_out(&self, Step { record, writing, volume }: &Step) -> Result<()> {
        match volume {
            Some(Volume::New(binding)) => {
                // The policy that its predecessor had at the end is not known for sure.
                persistent_volume::create(&self.agents.client, &binding.name, record, binding.claim.clone(), "Retain")
                    .await?;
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
                let record = record.with(|record| {
                    record.edit_volume(|volume| volume.limits = limits);
                    record.status.limits = limits;
                });
                self.store.insert(record).await.map(drop).map_err(AdminError::from)
            }
            // Replacing its PersistentVolume has changed the record meanwhile.
            Writing::MovedFrom(_) | Writing::Reinstated => {
                let write = async || match self.store.find(record.id()).await? {
                    Some(old) => Ok(self.store.update(&placed(&old, record)).await.map(|_| true)?),
                    None => Ok(true),
                };
                until(&format!("record {} to stay unchanged", record.key()), write).await
            }
        }
    }

    /// A class that cannot be read gives no limits, since the data matters more.
    async fn limits_of(&self, record: &Record) -> IoLimits {
        let Some(name) = &record.identity.terms.attributes_class else { return IoLimits::default() };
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

/// `old`, in force, where `found` is.
fn placed(old: &Record, found: &Record) -> Record {
    old.with(|record| {
        record.placement.node.clone_from(&found.placement.node);
        (record.status.allocation, record.status.obstacle) = (found.status.allocation.clone(), None);
        if record.desired.state == State::Retired {
            record.desired.state = State::Kept;
        }
    })
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { record, writing, volume } = self;
        let record_part = match writing {
            Writing::Nothing => None,
            Writing::Reinstated => Some("record no longer retired".into()),
            Writing::NewRecord if record.id().is_local() => {
                Some(format!("new record on node {}", record.placement.node))
            }
            Writing::NewRecord => Some("new record".into()),
            Writing::MovedFrom(old) => Some(format!("record moved from node {old} to {}", record.placement.node)),
        };
        let volume_part = volume.as_ref().map(|volume| match (volume, &record.identity.claim) {
            (Volume::New(binding), Some(claim)) if binding.binds => {
                format!("new PersistentVolume {} for claim {claim}", binding.name)
            }
            (Volume::New(binding), _) => format!("new PersistentVolume {}, released", binding.name),
            (Volume::Moved(volume), _) => {
                format!("PersistentVolume {} moved to node {}", volume.name_any(), record.placement.node)
            }
        });
        write!(f, "{}: {}", record.id(), record_part.into_iter().chain(volume_part).collect::<Vec<_>>().join("; "))
    }
}
