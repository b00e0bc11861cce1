//! All that there is to read about one claim.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{
    core::v1::{Event, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::{Api, Client, ResourceExt, core::DeserializeGuard};

use crate::{
    admin::{error::Result, inventory::Inventory},
    kube::{
        api::{call, list_all, list_each, unless_gone},
        claims::{Claim, Claims, SELECTED_NODE},
        crds::{journals::Move, mirrors::MirrorRelationship},
        pods,
    },
    model::{
        claim::ClaimName,
        error::ModelError,
        handle::Handle,
        names::is_plain_name,
        parameters::Parameters,
        record::{Record, status::Phase},
        size::Bytes,
    },
    store::Store,
};

/// A running agent takes up a new record well within this time.
const AGENT_PICKUP_DELAY: Duration = Duration::from_secs(3);
const AGENT_PODS: &str = "app.kubernetes.io/name=cistern,app.kubernetes.io/component=node";

pub struct Facts {
    pub claim: Claim,
    pub size: Bytes,
    pub selected_node: Option<String>,
    pub class: Option<StorageClass>,
    /// The handle of the claim's PersistentVolume. Empty for another driver's volume.
    pub handle: Option<String>,
    pub record: Option<Arc<Record>>,
    /// The record has waited for its agent, and nothing has happened.
    pub is_ignored: bool,
    pub journal: Option<Move>,
    pub relationship: Option<MirrorRelationship>,
    /// The pods that use the claim and have not ended.
    pub pods: Vec<Pod>,
    pub inventory: Inventory,
    agents: Vec<Pod>,
    warnings: Vec<Event>,
}

impl Facts {
    /// Returns `None` if the claim does not exist.
    pub async fn read(client: &Client, store: &dyn Store, name: &ClaimName) -> Result<Option<Self>> {
        let api = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &name.namespace);
        let Some(object) = call("read claim", name, unless_gone(api.get(&name.name))).await? else { return Ok(None) };
        let requests = object.spec.as_ref().and_then(|spec| spec.resources.as_ref()?.requests.as_ref()?.get("storage"));
        let size = requests.and_then(|quantity| quantity.0.parse().ok()).unwrap_or_default();
        let (selected_node, claim) = (object.annotations().get(SELECTED_NODE).cloned(), Claim::from(object));
        let class = match claim.terms.storage_class.as_ref().filter(|class| is_plain_name(class, 253)) {
            Some(class) => call("read class", class, unless_gone(Api::all(client.clone()).get(class))).await?,
            None => None,
        };
        let (handle, inventory) =
            (Claims::new(client.clone()).bound_handle(&claim).await?, Inventory::of_cluster(client, store).await?);
        let id = handle.as_deref().and_then(|handle| Handle::parse(handle).claimed_volume());
        let is_of_claim = |record: &&Arc<Record>| match &handle {
            Some(_) => Some(record.id()) == id.as_ref(),
            None => record.identity.claim.as_ref() == Some(&claim.reference),
        };
        let record = inventory.records.iter().filter(is_of_claim).min_by_key(|record| record.is_doomed()).cloned();
        let is_ignored = match &record {
            Some(record) => is_ignored(store, record).await?,
            None => false,
        };
        let mut pods = pods::with_claim(client, &name.namespace, &name.name).await?;
        pods.retain(|pod| !pods::has_ended(pod));
        let mut warnings = Vec::new();
        let note = |event: Event| warnings.extend((event.type_.as_deref() == Some("Warning")).then_some(event));
        list_each("events", &Api::namespaced(client.clone(), &name.namespace), None, note).await?;
        let journals: Vec<DeserializeGuard<Move>> = list_all("Moves", &Api::all(client.clone()), None).await?;
        let relationships: Vec<MirrorRelationship> =
            list_all("MirrorRelationships", &Api::namespaced(client.clone(), &name.namespace), None).await?;
        Ok(Some(Self {
            journal: journals
                .into_iter()
                .filter_map(|journal| journal.0.ok())
                .find(|journal| journal.spec.claim == name.to_string()),
            relationship: relationships.into_iter().find(|found| found.spec.local() == name.name),
            agents: list_all("pods", &Api::all(client.clone()), Some(AGENT_PODS.into())).await?,
            claim,
            size,
            selected_node,
            class,
            handle,
            record,
            is_ignored,
            pods,
            inventory,
            warnings,
        }))
    }

    /// The message of the newest Warning event about that object, with one of `reasons`.
    pub fn latest_warning(&self, about_uid: Option<&str>, reasons: &[&str]) -> Option<&str> {
        let is_wanted = |event: &&Event| {
            event.involved_object.uid.as_deref() == about_uid
                && reasons.contains(&event.reason.as_deref().unwrap_or_default())
        };
        let latest = self
            .warnings
            .iter()
            .filter(is_wanted)
            .max_by_key(|event| event.last_timestamp.clone().or(event.creation_timestamp()));
        // The sidecars and kubelet put gRPC's framing in front of Cistern's words.
        latest?.message.as_deref()?.rsplit(" desc = ").next()
    }

    /// Says why the node's agent cannot be answering, as far as Kubernetes can tell.
    pub fn absence_of_agent(&self, node: &str) -> Option<String> {
        let is_ready = |pod: &Pod| {
            let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
            conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
        };
        match (self.inventory.node(node), self.agent_on(node)) {
            (Some(view), _) if !view.up => Some(format!("node {node} is not ready")),
            (_, Some(pod)) if !is_ready(pod) => {
                Some(format!("the agent's pod {} on node {node} is not ready", pod.name_any()))
            }
            (None, _) => Some(format!("no agent has reported from node {node}")),
            (_, None) if !self.agents.is_empty() => Some(format!("no agent's pod is on node {node}")),
            _ => None,
        }
    }

    /// The class's parameters, or `None` if the claim has no class.
    pub fn parameters(&self) -> Option<Result<Parameters, ModelError>> {
        self.class.as_ref().map(|class| Parameters::parse(&class.parameters.clone().unwrap_or_default()))
    }

    pub fn agent_on(&self, node: &str) -> Option<&Pod> {
        self.agents.iter().find(|pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.as_deref() == Some(node)))
    }
}

/// Whether the record needs its agent, and is still unchanged after a short wait.
async fn is_ignored(store: &dyn Store, record: &Record) -> Result<bool> {
    // Work that has begun can be long, and shows nothing meanwhile.
    let has_begun = matches!(record.status.phase, Phase::Creating | Phase::Removing) || record.is_usable();
    if !record.needs_agent() || has_begun || record.status.obstacle.is_some() {
        return Ok(false);
    }
    tokio::time::sleep(AGENT_PICKUP_DELAY).await;
    Ok(store.find(record.id()).await?.is_some_and(|later| later.revision == record.revision))
}
