//! Takes replicated volumes from a node that is lost, and has their pods replaced.
//!
//! A volume is taken only if its pods can start again elsewhere, since that kills them. They are deleted only once a
//! current leg has fenced their node. A node whose agent alone is missing is not lost.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, PersistentVolume, Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::{
    controller::error::Result,
    kube::{
        api::{call, delete_exactly, handle_of, unless_gone},
        claims::Claims,
        events::{Notice, about_claim},
        pods::{claims_of, has_ended},
    },
    model::{
        handle::Handle,
        id::VolumeId,
        record::{Record, legs},
        replication::Replication,
    },
    store::Store,
    work::queue::Requeue,
};

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

pub struct Failover {
    pub client: Client,
    pub store: Arc<dyn Store>,
}

struct User {
    pod: Pod,
    volumes: Vec<VolumeId>,
    /// Why it would not start again on another node.
    tie: Option<String>,
}

/// The node that is to lose the volume, or whose pods have lost it and are still to be replaced.
pub fn lost_by(store: &dyn Store, record: &Record) -> Option<String> {
    let Replication { members, deposed, .. } = record.replication()?;
    let lost = members.primary.as_ref().filter(|it| store.nodes().is_lost(&it.node) && has_live_leg(store, record));
    lost.map(|primary| primary.node.clone()).or_else(|| deposed.clone())
}

fn has_live_leg(store: &dyn Store, record: &Record) -> bool {
    record.members().is_some_and(|members| members.current().any(|leg| !store.nodes().is_lost(&leg.node)))
}

impl Failover {
    pub async fn replace_pods(self: Arc<Self>, node: String) -> Result<Requeue> {
        // The records come first. A write then fails if a pod has come to the volume since the pods were listed.
        let records = self.store.cache().select(|record| lost_by(&*self.store, record).as_ref() == Some(&node));
        if records.is_empty() {
            return Ok(Requeue::No);
        }
        let (users, mut requeue) = (self.users_on(&node).await?, Requeue::No);
        for record in records {
            let users: Vec<&User> = users.iter().filter(|user| user.volumes.contains(record.id())).collect();
            let has_it = record.members().is_some_and(|members| members.primary_on(&node).is_some());
            if has_it && self.store.nodes().is_lost(&node) {
                if !self.depose(&node, &record, &users).await? {
                    requeue = Requeue::WithBackoff;
                }
            } else if legs::is_fenced(&record) {
                self.delete_pods(&node, &record, &users).await?;
            }
        }
        Ok(requeue)
    }

    /// Returns false if a pod is tied to the node.
    async fn depose(&self, node: &str, record: &Record, users: &[&User]) -> Result<bool> {
        let tie = users.iter().find_map(|user| Some(format!("pod {} {}", user.pod.name_any(), user.tie.as_ref()?)));
        if let Some(tie) = tie
            && !self.is_out_of_service(node).await?
        {
            let message = format!(
                "it stays on node {node}, which is not ready, since {tie}; if that node is off, give it the taint {OUT_OF_SERVICE}"
            );
            self.tell(record, "FailoverHeld", message).await;
            return Ok(false);
        }
        self.store.update(&record.with(|record| _ = record.edit_replication(Replication::depose))).await?;
        self.tell(record, "FailedOver", format!("it is taken from node {node}, which is not ready")).await;
        Ok(true)
    }

    async fn delete_pods(&self, node: &str, record: &Record, users: &[&User]) -> Result<()> {
        // No kubelet will confirm the end of a pod on a lost node.
        let is_lost = self.store.nodes().is_lost(node);
        for User { pod, .. } in users.iter().filter(|user| !is_lost || user.tie.is_none()) {
            let api = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
            if is_replaced(pod) {
                delete_exactly("pod", &api, pod, is_lost.then_some(0)).await?;
                tracing::warn!(volume = %record.id(), pod = pod.name_any(), node, "deleted a pod that has lost its volume");
            }
        }
        let settle = |record: &mut Record| _ = record.edit_replication(|it| it.deposed.take_if(|it| it == node));
        self.store.amend(record.id(), &settle).await?;
        Ok(())
    }

    async fn users_on(&self, node: &str) -> Result<Vec<User>> {
        let (api, wanted) =
            (Api::<Pod>::all(self.client.clone()), ListParams::default().fields(&format!("spec.nodeName={node}")));
        let (pods, claims) =
            (call("list the pods of node", node, api.list(&wanted)).await?, Claims::new(self.client.clone()));
        let mut users = Vec::new();
        for pod in pods.into_iter().filter(|pod| !has_ended(pod)) {
            let (mut volumes, mut tie) =
                (Vec::new(), (!is_replaced(&pod)).then(|| "has no owner to replace it".into()));
            for name in claims_of(&pod) {
                let claim = claims.named(&pod.namespace().unwrap_or_default(), &name).await?;
                let Some(bound_to) = claim.and_then(|claim| claim.bound_to) else { continue };
                let Some(volume) = claims.volume(&bound_to).await? else { continue };
                let record = self.record_behind(&volume);
                if !self.can_follow(&volume, record.as_deref()) {
                    tie = Some(format!("has the claim {name}, which cannot follow it"));
                }
                volumes.extend(record.map(|record| record.id().clone()));
            }
            users.push(User { pod, volumes, tie });
        }
        Ok(users)
    }

    /// The replicated volume whose device the PersistentVolume stands for.
    fn record_behind(&self, volume: &PersistentVolume) -> Option<Arc<Record>> {
        let id = Handle::parse(handle_of(volume)?).attached_volume()?;
        self.store.cache().find(&id).filter(|record| record.replication().is_some())
    }

    fn can_follow(&self, volume: &PersistentVolume, replicated: Option<&Record>) -> bool {
        let Some(spec) = volume.spec.as_ref().filter(|spec| spec.node_affinity.is_none()) else { return false };
        match (replicated, handle_of(volume).map(Handle::parse)) {
            (Some(record), _) => has_live_leg(&*self.store, record),
            (None, Some(handle)) => !matches!(handle, Handle::Backing(_)),
            // Nothing fences another driver's volume, so only one that many nodes may have is safe.
            (None, None) => spec.access_modes.iter().flatten().any(|mode| mode.ends_with("Many")),
        }
    }

    async fn is_out_of_service(&self, name: &str) -> Result<bool> {
        let node = call("read node", name, unless_gone(Api::<Node>::all(self.client.clone()).get(name))).await?;
        let is_tainted =
            |node: Node| node.spec.and_then(|spec| spec.taints).iter().flatten().any(|it| it.key == OUT_OF_SERVICE);
        Ok(node.is_none_or(is_tainted))
    }

    async fn tell(&self, record: &Record, reason: &'static str, message: String) {
        tracing::warn!(volume = %record.id(), "{message}");
        if let Some(claim) = record.identity.claim.clone() {
            Notice::warning(about_claim(claim), reason, message).post(&self.client).await;
        }
    }
}

/// Whether a controller makes a pod in its place that can run on another node.
fn is_replaced(pod: &Pod) -> bool {
    let owner = pod.owner_references().iter().find(|owner| owner.controller == Some(true));
    owner.is_some_and(|owner| !["DaemonSet", "Node"].contains(&owner.kind.as_str()))
}
