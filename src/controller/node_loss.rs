//! With `--node-finalize`, retires the local volumes of a Node that has been deleted. Every replica runs it.
//!
//! The finalizer is on the node's `NodePools`, which the Node owns, and not on the Node. The finalizer thus keeps the
//! evidence that there was such a Node until the work is done, and can never hold up the Node's own deletion.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::{Api, Client, ResourceExt, core::PartialObjectMeta, runtime::watcher};

use super::{error::Result, provision::retire::Retirement};
use crate::{
    kube::{
        api::{call, delete_exactly, set_finalizer, unless_gone},
        crds::NodePools,
        finalizers::NODE_FINALIZER,
        informer::inform,
    },
    store::{Store, reconcile::reconcile_queue},
    work::tasks::Tasks,
};

const CONCURRENCY: usize = 4;

#[derive(Clone)]
pub struct NodeLoss {
    pub client: Client,
    pub store: Arc<dyn Store>,
    /// When false, the reconciler only removes finalizers that are left from a time when it was true.
    pub finalize: bool,
}

impl NodeLoss {
    pub fn start(self, tasks: &Tasks) {
        let (client, finalize) = (self.client.clone(), self.finalize);
        let queue = reconcile_queue(tasks, CONCURRENCY, move |node| self.clone().reconcile(node));
        let woken = queue.clone();
        inform(
            tasks,
            Api::<PartialObjectMeta<NodePools>>::all(client.clone()),
            watcher::Config::default(),
            move |seen, report| {
                let Some(report) = report else { return };
                if has_finalizer(&report) != finalize || report.metadata.deletion_timestamp.is_some() {
                    woken.push(seen.name.clone());
                }
            },
        );
        if finalize {
            inform(
                tasks,
                Api::<PartialObjectMeta<Node>>::all(client),
                watcher::Config::default(),
                move |seen, node| {
                    if node.is_none() {
                        queue.push(seen.name.clone());
                    }
                },
            );
        }
    }

    async fn reconcile(self, name: String) -> Result<()> {
        let api = Api::<NodePools>::all(self.client.clone());
        let Some(report) = call("read the pools of node", &name, unless_gone(api.get(&name))).await? else {
            return Ok(());
        };
        let set_own_finalizer =
            async |wanted| set_finalizer("the pools of node", &api, &report, NODE_FINALIZER, wanted).await;
        if !self.finalize || report.owner_references().is_empty() {
            return Ok(set_own_finalizer(false).await?);
        }
        match call("read node", &name, unless_gone(Api::<Node>::all(self.client.clone()).get_metadata(&name))).await? {
            // The node may still be draining.
            Some(node) if node.metadata.deletion_timestamp.is_some() => {}
            // A report that is deleted while its node lives says nothing about the node.
            Some(_) => set_own_finalizer(report.metadata.deletion_timestamp.is_none()).await?,
            None if !has_finalizer(&report) => {}
            None => {
                let retirement = Retirement::plan(&self.client, &*self.store, &name, |_| true).await?;
                retirement.carry_out(&self.client, &*self.store, true).await?;
                let (records, claims) = (retirement.records.len(), retirement.claims.len());
                tracing::warn!(node = name, records, claims, "the node was deleted, so its volumes are retired");
                set_own_finalizer(false).await?;
                delete_exactly("the pools of node", &api, &report, None).await?;
            }
        }
        Ok(())
    }
}

fn has_finalizer(report: &impl ResourceExt) -> bool {
    report.finalizers().iter().any(|finalizer| finalizer == NODE_FINALIZER)
}
