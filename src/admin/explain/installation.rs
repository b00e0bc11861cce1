//! Cistern's side of things: its records and nodes, and whether a node's agent can be answering.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt};

use crate::{
    admin::error::Result,
    inventory::Inventory,
    kube::api::list_all,
    model::record::{Record, status::Phase},
    store::Store,
};

/// A running agent takes up a new record well within this time.
const AGENT_PICKUP_DELAY: Duration = Duration::from_secs(3);
const AGENT_PODS: &str = "app.kubernetes.io/name=cistern,app.kubernetes.io/component=node";

pub struct Installation {
    pub inventory: Inventory,
    pub(super) agents: Vec<Pod>,
}

impl Installation {
    pub async fn read(client: &Client, store: &dyn Store) -> Result<Self> {
        let agents = list_all("pods", &Api::all(client.clone()), Some(AGENT_PODS.into())).await?;
        Ok(Self { inventory: Inventory::of_cluster(client, store).await?, agents })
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

    /// Says how to get the node's agent running again.
    pub fn how_to_revive(&self, node: &str) -> String {
        match (self.inventory.node(node), self.agent_on(node)) {
            (Some(view), _) if !view.up => {
                format!("bring it back; if it is lost for good, run `cistern retire-node {node}`")
            }
            (_, Some(pod)) => {
                format!("see `kubectl -n {} logs {}`", pod.namespace().unwrap_or_default(), pod.name_any())
            }
            (_, None) => format!("check that the DaemonSet cistern-node has a running pod on node {node}"),
        }
    }

    fn agent_on(&self, node: &str) -> Option<&Pod> {
        self.agents.iter().find(|pod| pod.spec.as_ref().is_some_and(|spec| spec.node_name.as_deref() == Some(node)))
    }
}

/// Whether the record needs its agent, and is still unchanged after a short wait.
pub async fn is_ignored(store: &dyn Store, record: Option<&Record>) -> Result<bool> {
    let Some(record) = record else { return Ok(false) };
    // Work that has begun can be long, and shows nothing meanwhile.
    let has_begun = matches!(record.status.phase, Phase::Creating | Phase::Removing) || record.is_usable();
    if !record.needs_agent() || has_begun || record.status.obstacle.is_some() {
        return Ok(false);
    }
    tokio::time::sleep(AGENT_PICKUP_DELAY).await;
    Ok(store.find(record.id()).await?.is_some_and(|later| later.revision == record.revision))
}
