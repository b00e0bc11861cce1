//! Gives up on local volumes whose node or disk is lost, so that their workloads can start again elsewhere.
//! The storage is never touched: if it comes back, it is reported, and can be recovered.

use std::collections::{BTreeSet, HashSet};

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use crate::{
    kube::{
        api::{call, delete_exactly, handle_of, list_all, unless_gone, write},
        error::{ApiError, Result},
        pods::claims_of,
    },
    model::{
        handle::Handle,
        record::{Record, desired::State, legs},
        replication::Replication,
        share,
    },
    store::{Selection, Store},
};

const CONFLICT_ATTEMPTS: usize = 5;

pub struct Retirement {
    node: String,
    pub records: Vec<Record>,
    /// The replicated volumes that lose only their leg on the node.
    pub legs: Vec<Record>,
    /// The replicated volumes whose only current leg is on the node. They wait for `cistern failover`, and keep it.
    pub stranded: Vec<Record>,
    pub claims: Vec<PersistentVolumeClaim>,
    pub pods: Vec<Pod>,
}

impl Retirement {
    /// Finds the node's local records that are `lost`, the claims that are bound to them, and the pods that use those
    /// claims.
    pub async fn plan(client: &Client, store: &dyn Store, node: &str, lost: impl Fn(&Record) -> bool) -> Result<Self> {
        let mut records = store.list(Selection::Node(node)).await?;
        records.retain(lost);
        let has_others = |record: &mut Record| legs::without(record, node).is_some();
        let (legs, stranded) = records.extract_if(.., has_others).partition(|record| can_spare(record, node));
        let handles = |record: &Record| [record.id().to_string(), Handle::Backing(record.id().clone()).to_string()];
        let ids: HashSet<String> = records.iter().flat_map(handles).collect();
        let mut volumes = list_all("PersistentVolumes", &Api::<PersistentVolume>::all(client.clone()), None).await?;
        volumes.retain(|volume| handle_of(volume).is_some_and(|id| ids.contains(id)));

        let mut claims = Vec::new();
        for owner in volumes.into_iter().filter_map(|volume| volume.spec?.claim_ref) {
            let (Some(namespace), Some(name)) = (owner.namespace, owner.name) else { continue };
            let api = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &namespace);
            let claim = call("read claim", format!("{namespace}/{name}"), unless_gone(api.get(&name))).await?;
            claims.extend(claim.filter(|claim| claim.uid() == owner.uid));
        }
        let mut pods = Vec::new();
        for namespace in claims.iter().filter_map(ResourceExt::namespace).collect::<BTreeSet<_>>() {
            let in_namespace = claims.iter().filter(|claim| claim.namespace().as_ref() == Some(&namespace));
            let names: HashSet<String> = in_namespace.map(ResourceExt::name_any).collect();
            let all = list_all("pods", &Api::<Pod>::namespaced(client.clone(), &namespace), None).await?;
            pods.extend(all.into_iter().filter(|pod| claims_of(pod).any(|claim| names.contains(&claim))));
        }
        Ok(Self { node: node.into(), records, legs, stranded, claims, pods })
    }

    /// Retires the records, deletes the claims and pods, and removes the records. `node_is_dead` says that no kubelet
    /// will ever confirm the pods' end.
    ///
    /// Retired comes first, so that deleting the claims destroys nothing. The records go last, so that an interrupted
    /// run can be repeated.
    pub async fn carry_out(&self, client: &Client, store: &dyn Store, node_is_dead: bool) -> Result<()> {
        let drop_leg = |record: &mut Record| {
            if let Some(rest) = legs::without(record, &self.node).filter(|_| can_spare(record, &self.node)) {
                *record = rest;
            }
            if node_is_dead && record.members().is_some_and(|members| members.primary_on(&self.node).is_some()) {
                record.edit_replication(Replication::depose);
            }
        };
        for record in &self.legs {
            store.amend(record.id(), &drop_leg).await?;
        }
        for record in &self.records {
            let retire = |record: Record| async move {
                store.update(&record.with(|record| record.desired.state = State::Retired)).await.map(drop)
            };
            write_if_unmoved(store, record, retire).await?;
        }
        for claim in &self.claims {
            let api = Api::namespaced(client.clone(), &claim.namespace().unwrap_or_default());
            delete_exactly("claim", &api, claim, None).await?;
        }
        for claim in self.claims.iter().filter(|claim| claim.labels().contains_key(share::LABEL)) {
            forget_shared_data(client, claim).await?;
        }
        for pod in &self.pods {
            let api = Api::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
            // A share's pods can be on other nodes.
            let is_dead = node_is_dead
                && pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()).is_none_or(|node| *node == self.node);
            delete_exactly("pod", &api, pod, is_dead.then_some(0)).await?;
        }
        for record in &self.records {
            write_if_unmoved(store, record, |record| async move { store.remove(&record).await }).await?;
        }
        Ok(())
    }
}

/// Whether a replicated volume loses no write with its leg on `node`.
fn can_spare(record: &Record, node: &str) -> bool {
    record.is_on(node) && (record.is_doomed() || record.members().is_some_and(|members| !members.is_last_current(node)))
}

/// Removes the label by which a shared volume finds its retained data, for which it would otherwise wait for ever.
async fn forget_shared_data(client: &Client, claim: &PersistentVolumeClaim) -> Result<()> {
    let Some(name) = claim.spec.as_ref().and_then(|spec| spec.volume_name.as_ref()) else { return Ok(()) };
    let (api, params) = (Api::<PersistentVolume>::all(client.clone()), PatchParams::default());
    let patch = Patch::Merge(json!({"metadata": {"labels": {share::LABEL: null}}}));
    write("update PersistentVolume", name, unless_gone(api.patch(name, &params, &patch))).await.map(drop)
}

/// Calls `write` with the record as it is now. Fails with a conflict if the volume has moved to another node since the
/// plan was made.
async fn write_if_unmoved<F: Future<Output = Result<()>>>(
    store: &dyn Store,
    planned: &Record,
    write: impl Fn(Record) -> F,
) -> Result<()> {
    let id = planned.id();
    for _ in 0..CONFLICT_ATTEMPTS {
        let Some(record) = store.find(id).await? else { return Ok(()) };
        if record.placement.node != planned.placement.node {
            break;
        }
        match write(record).await {
            Err(ApiError::Conflict(_)) => {}
            outcome => return outcome,
        }
    }
    Err(ApiError::Conflict(format!("record {}", id.key())))
}
