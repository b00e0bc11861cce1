//! `cistern retire-node`: gives up the local volumes of a node that is down, or those that one pool has lost.
//!
//! No storage is touched. A node that is up must itself say which volumes are lost.

use std::collections::BTreeMap;

use kube::{Api, Client};

use super::{
    agents::Agents,
    error::{AdminError, Result},
};
use crate::{
    controller::provision::retire::Retirement,
    kube::{
        api::{call, delete_exactly, unless_gone},
        crds::NodePools,
    },
    model::{agent_request::AgentRequest, id::VolumeId, record::Record},
    store::Store,
};

/// What an administrator says is lost.
pub struct RetireTarget {
    pub node: String,
    /// If absent, the whole node.
    pub pool: Option<String>,
}

/// Why each volume is lost, by id. `None` stands for everything on a node that is down.
type LostVolumes = Option<BTreeMap<String, String>>;

pub struct RetirePlan {
    target: RetireTarget,
    lost: LostVolumes,
    pub retirement: Retirement,
}

impl RetirePlan {
    /// Finds what would be deleted, and fails if that is nothing. `warn` gets the problems that the agent reports.
    pub async fn new(
        agents: &Agents,
        store: &dyn Store,
        target: RetireTarget,
        warn: impl Fn(&[String]),
    ) -> Result<Self> {
        let node = &target.node;
        let lost = lost_volumes(agents, &target, warn).await?;
        let is_lost = |record: &Record| lost.as_ref().is_none_or(|lost| lost.contains_key(&record.id().to_string()));
        let retirement = Retirement::plan(&agents.client, store, node, is_lost).await?;
        if let Some(record) = retirement.stranded.first() {
            let (volume, claim) =
                (&record.identity.volume_name, if target.pool.is_some() { " --claim CLAIM" } else { "" });
            return Err(AdminError::Refused(format!(
                "volume {volume} has its only current leg there; run `cistern failover {node}{claim}` first"
            )));
        }
        if retirement.records.is_empty() && retirement.legs.is_empty() {
            return Err(AdminError::Refused(match &target.pool {
                Some(pool) => {
                    format!(
                        "pool {pool} on node {node} has lost no volume; check its name with `kubectl get nodepools`"
                    )
                }
                None => format!("node {node} has no local volume; check its name with `kubectl get logicalvolumes`"),
            }));
        }
        Ok(Self { target, lost, retirement })
    }

    /// The agent's reason for taking the volume as lost. There is none when the whole node is retired.
    pub fn why_lost(&self, id: &VolumeId) -> Option<&str> {
        self.lost.as_ref()?.get(&id.to_string()).map(String::as_str)
    }

    /// Fails if the node has come back, or other volumes are lost than when the plan was made.
    pub async fn check_unchanged(&self, agents: &Agents, warn: impl Fn(&[String])) -> Result<()> {
        if lost_volumes(agents, &self.target, warn).await? != self.lost {
            return Err(AdminError::Refused("the pool has changed meanwhile; run this again".into()));
        }
        Ok(())
    }

    /// Deletes the claims, pods and records, and for a whole node also its `NodePools`.
    pub async fn carry_out(&self, client: &Client, store: &dyn Store) -> Result<()> {
        let (node, is_whole_node) = (&self.target.node, self.target.pool.is_none());
        self.retirement.carry_out(client, store, is_whole_node).await?;
        let reports = Api::<NodePools>::all(client.clone());
        if is_whole_node
            && let Some(report) = call("read the pools of node", node, unless_gone(reports.get(node))).await?
        {
            delete_exactly("the pools of node", &reports, &report, None).await?;
        }
        Ok(())
    }
}

async fn lost_volumes(
    agents: &Agents,
    RetireTarget { node, pool }: &RetireTarget,
    warn: impl Fn(&[String]),
) -> Result<LostVolumes> {
    let is_up = agents.nodes().await?.get(node) == Some(&true);
    match (pool, is_up) {
        (None, false) => Ok(None),
        (None, true) => Err(AdminError::Refused(format!(
            "node {node} is ready; shut it down or delete its Node first, or name a lost pool with --pool"
        ))),
        (Some(pool), false) => Err(AdminError::Refused(format!(
            "node {node} is not ready, so it cannot say what pool {pool} has lost; leave out --pool to retire it all"
        ))),
        (Some(pool), true) => {
            let request = AgentRequest { examine_pool: Some(pool.clone()), ..AgentRequest::default() };
            let silence = || AdminError::Refused(format!("the agent on node {node} did not answer; check its pod"));
            let report = agents.ask(node, request).await?.ok_or_else(silence)?;
            warn(&report.sweep.problems);
            Ok(Some(report.sweep.lost))
        }
    }
}
