//! Sends requests to the nodes' agents, through an annotation on each node's `NodePools`, and waits for the reports
//! that answer them.

use std::{collections::BTreeMap, time::Duration};

use futures::future::try_join_all;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume},
    storage::v1::{CSINode, StorageClass},
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::error::{AdminError, Result};
use crate::{
    controller::operations::wait::POLL_INTERVAL,
    kube::{
        api::{call, handle_of, list_all, unless_gone},
        crds::NodePools,
        error::ApiError,
        nodes::is_unready,
        orphans,
    },
    model::{
        DRIVER_NAME,
        agent_request::AgentRequest,
        error::ModelError,
        id::{VolumeId, random_token},
        mount_options::MountOptions,
        nfs::Export,
        node::NodeReport,
        parameters::Parameters,
    },
    work::clock,
};

/// A request expires this long after its timeout, since a node's clock may be ahead.
const CLOCK_SKEW_ALLOWANCE: Duration = Duration::from_mins(10);

pub struct Agents {
    pub client: Client,
    /// How long to wait for each answer.
    pub timeout: Duration,
}

/// What the agents found in their storage.
#[derive(Default)]
pub struct Search {
    pub reports: BTreeMap<String, NodeReport>,
    /// Nodes that are up and did not answer.
    pub silent: Vec<String>,
    /// Nodes that are not ready, and so were not asked.
    pub down: Vec<String>,
    pub exports: Vec<Export>,
}

impl Search {
    pub fn is_published(&self, id: &VolumeId) -> bool {
        orphans::is_published(&self.reports, id)
    }

    /// A line for each node that is down.
    pub fn absences(&self) -> Vec<String> {
        self.down.iter().map(|node| format!("node {node} is not ready, and was not searched")).collect()
    }

    /// A line for each thing that has kept the nodes that are up from being searched completely.
    pub fn gaps(&self) -> Vec<String> {
        let silent = self.silent.iter().map(|node| format!("the agent on node {node} did not answer; check its pod"));
        let mut gaps: Vec<String> = silent.collect();
        for (node, report) in &self.reports {
            gaps.extend(report.sweep.problems.iter().map(|problem| format!("on node {node}, {problem}")));
            let unlisted = report.sweep.unlisted;
            gaps.extend((unlisted > 0).then(|| format!("node {node} has {unlisted} more than it can list at once")));
        }
        gaps
    }
}

impl Agents {
    /// Has every agent search its pools, and one of them every export that a class or a PersistentVolume names.
    pub async fn search(&self) -> Result<Search> {
        let deadline = Instant::now() + self.timeout;
        let mut nodes = self.nodes().await?;
        while nodes.is_empty() {
            if Instant::now() >= deadline {
                return Err(ModelError::Waiting("an agent to report; check the cistern node pods".into()).into());
            }
            sleep(POLL_INTERVAL).await;
            nodes = self.nodes().await?;
        }
        let mut search = Search { exports: self.exports().await?, ..Search::default() };
        let (up, down): (Vec<_>, Vec<_>) = nodes.into_iter().partition(|(_, up)| *up);
        search.down = down.into_iter().map(|(node, _)| node).collect();
        let mut exports = search.exports.clone();
        let asked = up.iter().map(|(node, _)| {
            self.ask(node, AgentRequest { exports: std::mem::take(&mut exports), ..AgentRequest::default() })
        });
        for (answer, (node, _)) in try_join_all(asked).await?.into_iter().zip(up) {
            match answer {
                Some(report) => drop(search.reports.insert(node, report)),
                None => search.silent.push(node),
            }
        }
        Ok(search)
    }

    /// Has the agents that listed any of `ids` sweep again. New claims wait on those agents' reports, and a label is
    /// given to this cluster by the first sweep after its record is back.
    pub async fn look_again(&self, search: &Search, ids: &[&VolumeId]) -> Result<()> {
        let listed = |report: &NodeReport| report.sweep.orphans.iter().any(|orphan| ids.contains(&orphan.id()));
        let nodes = search.reports.iter().filter(|(_, report)| listed(report));
        try_join_all(nodes.map(|(node, _)| self.ask(node, AgentRequest::default()))).await.map(drop)
    }

    /// Posts a request to the node's agent, and returns the report that answers it, or `None` after the timeout. Fails
    /// if another command replaces the request.
    pub async fn ask(&self, node: &str, request: AgentRequest) -> Result<Option<NodeReport>> {
        let expires_at = clock::now() + (self.timeout + CLOCK_SKEW_ALLOWANCE).as_secs().cast_signed();
        let request = AgentRequest { token: random_token(), expires_at, ..request };
        let text = serde_json::to_string(&request).map_err(|error| ApiError::unreadable("the agent request", error))?;
        let (api, deadline) = (Api::<NodePools>::all(self.client.clone()), Instant::now() + self.timeout);
        let what = format!("the pools of node {node}");
        let post = async |text: Option<&str>| {
            let patch = Patch::Merge(json!({"metadata": {"annotations": {AgentRequest::ANNOTATION: text}}}));
            call("update", &what, unless_gone(api.patch(node, &PatchParams::default(), &patch))).await
        };
        let (mut posted, mut answer) = (false, None);
        while answer.is_none() && Instant::now() < deadline {
            match call("read", &what, unless_gone(api.get(node))).await? {
                Some(pools) if pools.spec.report.sweep.request == request.token => answer = Some(pools.spec.report),
                Some(pools) => match pools.annotations().get(AgentRequest::ANNOTATION) {
                    Some(found) if *found == text => sleep(POLL_INTERVAL).await,
                    Some(_) if posted => {
                        return Err(AdminError::Superseded(format!("the request to the agent of node {node}")));
                    }
                    _ => posted = post(Some(&text)).await?.is_some(),
                },
                None => sleep(POLL_INTERVAL).await,
            }
        }
        post(None).await?;
        Ok(answer)
    }

    /// Returns each node that has or had an agent, and whether it is up.
    pub async fn nodes(&self) -> Result<BTreeMap<String, bool>> {
        let reports = list_all("nodepools", &Api::<NodePools>::all(self.client.clone()), None).await?;
        let mut registered = list_all("CSINodes", &Api::<CSINode>::all(self.client.clone()), None).await?;
        registered.retain(|node| node.spec.drivers.iter().any(|driver| driver.name == DRIVER_NAME));
        // An agent outside a pod may never have had a Node.
        let mut nodes: BTreeMap<String, bool> = registered.iter().map(|node| (node.name_any(), false)).collect();
        nodes.extend(reports.iter().map(|report| (report.name_any(), report.owner_references().is_empty())));
        for node in list_all("nodes", &Api::<Node>::all(self.client.clone()), None).await? {
            nodes.entry(node.name_any()).and_modify(|up| *up = !is_unready(&node));
        }
        Ok(nodes)
    }

    /// Returns each NFS export that one of Cistern's classes or PersistentVolumes names.
    async fn exports(&self) -> Result<Vec<Export>> {
        let mut classes = list_all("StorageClasses", &Api::<StorageClass>::all(self.client.clone()), None).await?;
        classes.retain(|class| class.provisioner == DRIVER_NAME);
        let mut volumes =
            list_all("PersistentVolumes", &Api::<PersistentVolume>::all(self.client.clone()), None).await?;
        volumes.retain(|volume| handle_of(volume).and_then(VolumeId::parse).is_some());
        let of_volumes = volumes
            .into_iter()
            .filter_map(|volume| volume.spec)
            .map(|spec| (spec.csi.and_then(|csi| csi.volume_attributes), spec.mount_options));
        let mut exports: Vec<Export> = Vec::new();
        for (parameters, options) in
            classes.into_iter().map(|class| (class.parameters, class.mount_options)).chain(of_volumes)
        {
            if let Ok((server, share)) =
                Parameters::parse(&parameters.unwrap_or_default()).and_then(|found| found.export())
                && let Ok(mount_options) = MountOptions::parse(&options.unwrap_or_default())
                && !exports.iter().any(|known| (&known.server, &known.share) == (&server, &share))
            {
                exports.push(Export { server, share, mount_options });
            }
        }
        Ok(exports)
    }
}
