//! Node reports as `NodePools` objects, which also carry the requests to each node's agent.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, Resource, ResourceExt, api::PostParams, core::PartialObjectMeta, runtime::watcher};
use tokio::sync::{oneshot, watch};

use crate::{
    kube::{
        api::{call, unless_gone},
        crds::{NodePools, NodePoolsSpec},
        error::Result,
        informer::inform,
        nodes::{is_cordoned, is_unready},
        velero::EXCLUDED,
    },
    model::{agent_request::AgentRequest, node::NodeReport},
    store::nodes::Nodes,
    work::tasks::Tasks,
};

pub struct Reports {
    client: Client,
    requests: watch::Sender<Option<AgentRequest>>,
    /// Set once the Node has been seen. An agent outside a pod may never have a Node, which differs from having lost
    /// it.
    had_node: AtomicBool,
    may_have_lost_report: AtomicBool,
}

impl Reports {
    pub fn new(client: Client) -> Arc<Self> {
        Arc::new(Self {
            client,
            requests: watch::Sender::default(),
            had_node: AtomicBool::new(false),
            may_have_lost_report: AtomicBool::new(true),
        })
    }

    /// Keeps `nodes` filled with every node's report and readiness. The receivers resolve once both have been listed.
    pub fn follow_all(&self, tasks: &Tasks, nodes: &Arc<Nodes>) -> Vec<oneshot::Receiver<()>> {
        let view = nodes.clone();
        let reports = inform(tasks, self.api(), watcher::Config::default(), move |node, pools| {
            view.set_report(&node.name, pools.map(|pools| pools.spec.report));
        });
        let view = nodes.clone();
        let health =
            inform(tasks, Api::<Node>::all(self.client.clone()), watcher::Config::default(), move |name, node| {
                view.set_down(&name.name, node.as_ref().is_none_or(is_unready));
                view.set_cordoned(&name.name, node.as_ref().is_some_and(is_cordoned));
            });
        vec![reports, health]
    }

    pub fn follow_requests(self: &Arc<Self>, tasks: &Tasks, node: &str) {
        let reports = self.clone();
        let own = watcher::Config::default().fields(&format!("metadata.name={node}"));
        inform(tasks, Api::<PartialObjectMeta<NodePools>>::all(self.client.clone()), own, move |_, report| {
            let text = report.as_ref().and_then(|report| report.annotations().get(AgentRequest::ANNOTATION));
            let request = text.and_then(|text| {
                serde_json::from_str(text)
                    .inspect_err(|error| tracing::warn!("cannot read an agent request: {error}"))
                    .ok()
            });
            reports.may_have_lost_report.fetch_or(report.is_none(), Ordering::Relaxed);
            reports.requests.send_if_modified(|known| std::mem::replace(known, request) != *known || report.is_none());
        });
    }

    pub fn requests(&self) -> watch::Receiver<Option<AgentRequest>> {
        self.requests.subscribe()
    }

    /// See `Store::take_report_loss`.
    pub async fn take_loss(&self, node: &str) -> Result<bool> {
        if self.may_have_lost_report.load(Ordering::Relaxed) {
            self.get(node).await?;
            return Ok(self.may_have_lost_report.swap(false, Ordering::Relaxed));
        }
        Ok(false)
    }

    pub async fn get(&self, node: &str) -> Result<Option<NodeReport>> {
        let stored = call("read the pools of node", node, unless_gone(self.api().get(node))).await?;
        Ok(stored.map(|stored| stored.spec.report))
    }

    pub async fn publish(&self, node: &str, report: &NodeReport) -> Result<()> {
        let (api, what, params) = (self.api(), format!("the pools of node {node}"), PostParams::default());
        let stored = call("read", &what, unless_gone(api.get(node))).await;
        let stored = stored.inspect_err(|_| self.may_have_lost_report.store(true, Ordering::Relaxed))?;
        if stored.as_ref().is_some_and(|stored| stored.spec.report == *report) {
            return Ok(());
        }
        let mut pools = NodePools::new(node, NodePoolsSpec { report: report.clone() });
        let exists = stored.is_some();
        pools.metadata = stored.map_or(pools.metadata, |stored| stored.metadata);
        pools.labels_mut().insert(EXCLUDED.0.into(), EXCLUDED.1.into());
        if exists {
            return call("update", &what, api.replace(node, &params, &pools)).await.map(drop);
        }
        // The Node owns the report, so that a node which leaves the cluster gets no more volumes.
        pools.metadata.owner_references =
            self.node(node).await?.and_then(|node| node.owner_ref(&())).map(|owner| vec![owner]);
        if pools.metadata.owner_references.is_none() && self.had_node.load(Ordering::Relaxed) {
            return Ok(());
        }
        call("create", &what, api.create(&params, &pools)).await.map(drop)
    }

    /// Reads a Node's metadata, and notes that the Node has existed.
    pub async fn node(&self, name: &str) -> Result<Option<PartialObjectMeta<Node>>> {
        let node =
            call("read node", name, unless_gone(Api::<Node>::all(self.client.clone()).get_metadata(name))).await?;
        self.had_node.fetch_or(node.is_some(), Ordering::Relaxed);
        Ok(node)
    }

    fn api(&self) -> Api<NodePools> {
        Api::all(self.client.clone())
    }
}
