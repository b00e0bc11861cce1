//! Makes the writes of a recovery's plan.

use std::collections::HashMap;

use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};

use super::{
    plan::Plan,
    step::{RecordChange, Step, VolumeChange, placed},
};
use crate::{
    admin::{agents::Agents, error::Result},
    controller::operations::{persistent_volume, wait::until},
    kube::api::call,
    model::{agent_request::AgentRequest, attributes::Attributes, error::ModelError, limits::IoLimits, record::Record},
    store::Store,
};

/// Has the agents close the format marks of the plan's volumes. Must come before the steps: a disk that was used
/// elsewhere may return to a mark that would permit a format.
pub async fn close_marks(agents: &Agents, plan: &Plan) -> Result<()> {
    let mut requests: HashMap<&str, AgentRequest> = HashMap::new();
    for Step { record, .. } in plan.steps.iter().filter(|step| step.change != RecordChange::Nothing) {
        // Storage that is still being made or filled needs its mark as it is.
        if record.id().is_local() && record.is_usable() && record.intake().is_none() {
            requests.entry(&record.placement.node).or_default().close.push(record.id().clone());
        }
    }
    for (node, request) in requests {
        let wanted = request.close.clone();
        if agents.ask(node, request).await?.is_none_or(|report| report.sweep.closed != wanted) {
            return Err(ModelError::Waiting(format!(
                "the agent on node {node} to close its format marks; see its log"
            ))
            .into());
        }
    }
    Ok(())
}

/// Writes the PersistentVolume and then the record, so that a step which is cut short is planned again.
pub async fn carry_out(client: &Client, store: &dyn Store, Step { record, change, volume }: &Step) -> Result<()> {
    match volume {
        Some(VolumeChange::New(binding)) => {
            // The lost PersistentVolume's last reclaim policy is not known for sure.
            persistent_volume::create(client, &binding.name, record, binding.claim.clone(), "Retain").await?;
        }
        Some(VolumeChange::Moved(volume)) => {
            persistent_volume::move_to_node_of(client, volume, record).await?;
        }
        None => {}
    }
    match change {
        RecordChange::Nothing => Ok(()),
        RecordChange::NewRecord => {
            let limits = limits_of(client, record).await;
            let record = record.with(|record| {
                record.edit_volume(|volume| volume.limits = limits);
                record.status.limits = limits;
            });
            store.insert(record).await?;
            Ok(())
        }
        // The record is read again, since replacing the PersistentVolume has changed it.
        RecordChange::MovedFrom(_) | RecordChange::Reinstated => {
            let write = async || {
                if let Some(old) = store.find(record.id()).await? {
                    store.update(&placed(&old, record)).await?;
                }
                Ok(true)
            };
            Ok(until(&format!("record {} to stay unchanged", record.key()), write).await?)
        }
    }
}

/// Reads the limits of the record's VolumeAttributesClass. A class that cannot be read gives none, since the data
/// matters more.
async fn limits_of(client: &Client, record: &Record) -> IoLimits {
    let Some(name) = &record.identity.terms.attributes_class else { return IoLimits::default() };
    for version in ["v1", "v1beta1"] {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("storage.k8s.io", version, "VolumeAttributesClass"));
        let api = Api::<DynamicObject>::all_with(client.clone(), &kind);
        if let Ok(class) = call("read class", name, api.get(name)).await {
            let parameters = serde_json::from_value(class.data["parameters"].clone()).unwrap_or_default();
            return Attributes::parse(&parameters).unwrap_or_default().limits;
        }
    }
    IoLimits::default()
}
