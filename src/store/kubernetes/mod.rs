//! The store of a cluster, which keeps records and node reports as custom resources. Used by the controller, the agents
//! and the commands. The API server's resource versions make each write of a record conditional.

mod cluster;
mod patch;
mod records;
mod reports;
mod topology;

use std::{collections::HashSet, sync::Arc};

use async_trait::async_trait;
use kube::Client;
use tokio::sync::{oneshot, watch};

use self::{records::Records, reports::Reports};
use super::{Selection, Store, Survey, cache::Cache, nodes::Nodes};
use crate::{
    kube::error::Result,
    model::{
        agent_request::AgentRequest,
        cluster::ClusterId,
        id::{RecordKey, VolumeId},
        node::{NodeReport, Topology},
        record::Record,
    },
    work::tasks::Tasks,
};

pub struct KubernetesStore {
    client: Client,
    records: Records,
    reports: Arc<Reports>,
    cache: Arc<Cache>,
    nodes: Arc<Nodes>,
    /// The labels of a Node that are repeated in its topology, besides zone and region.
    topology_labels: Vec<String>,
}

impl KubernetesStore {
    /// `leg_node` is the node of an agent that serves replicas.
    pub fn new(client: Client, topology_labels: Vec<String>, leg_node: Option<String>) -> Arc<Self> {
        Arc::new(Self {
            records: Records::new(client.clone(), leg_node),
            reports: Reports::new(client.clone()),
            client,
            cache: Arc::default(),
            nodes: Arc::default(),
            topology_labels,
        })
    }

    /// Fails if the API server says that the records' CRDs, or the rights to them, are missing.
    pub async fn check_installation(&self) -> Result<()> {
        self.records.check_installation().await
    }

    /// Feeds `cache` with one node's records, or with all. The receivers resolve after the first lists.
    pub fn follow_records(&self, tasks: &Tasks, node: Option<&str>) -> Vec<oneshot::Receiver<()>> {
        self.records.follow(tasks, node, &self.cache)
    }

    /// Feeds `requests` with what the agent of `node` is asked to do.
    pub fn follow_requests(&self, tasks: &Tasks, node: &str) {
        self.reports.follow_requests(tasks, node);
    }

    /// Feeds `nodes`. The receivers resolve after the first lists.
    pub fn follow_nodes(&self, tasks: &Tasks) -> Vec<oneshot::Receiver<()>> {
        self.reports.follow_all(tasks, &self.nodes)
    }
}

#[async_trait]
impl Store for KubernetesStore {
    async fn get(&self, key: &RecordKey) -> Result<Option<Record>> {
        self.records.get(key).await
    }

    async fn survey(&self, selection: Selection<'_>) -> Result<Survey> {
        self.records.survey(selection).await
    }

    async fn insert(&self, record: Record) -> Result<Record> {
        self.records.insert(record).await
    }

    async fn update(&self, record: &Record) -> Result<Record> {
        self.records.update(record).await
    }

    async fn remove(&self, record: &Record) -> Result<()> {
        self.records.remove(record).await
    }

    fn cache(&self) -> &Cache {
        &self.cache
    }

    fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    async fn cluster(&self) -> Result<Option<ClusterId>> {
        cluster::id(&self.client).await.map(Some)
    }

    async fn take_report_loss(&self, node: &str) -> Result<bool> {
        self.reports.take_loss(node).await
    }

    async fn topology_of(&self, node: &str) -> Result<Topology> {
        let labels = self.reports.node(node).await?.and_then(|node| node.metadata.labels).unwrap_or_default();
        Ok(topology::from_labels(node, &labels, &self.topology_labels))
    }

    async fn report_of(&self, node: &str) -> Result<Option<NodeReport>> {
        self.reports.get(node).await
    }

    async fn publish(&self, node: &str, report: &NodeReport) -> Result<()> {
        self.reports.publish(node, report).await
    }

    fn requests(&self) -> watch::Receiver<Option<AgentRequest>> {
        self.reports.requests()
    }

    async fn volumes_in_use(&self) -> Result<HashSet<VolumeId>> {
        cluster::volumes_in_use(&self.client).await
    }
}
