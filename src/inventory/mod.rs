//! Everything that Cistern knows of, from a cluster or from a standalone driver, and its rows in listings. Used by the
//! commands, and by the controller for tenants' reports.

pub mod rows;
pub mod shared_volumes;

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};

use crate::{
    kube::{
        api::{handle_of, list_all, list_each},
        claims::bound_claim,
        crds::NodePools,
        error::Result,
        nodes::{is_cordoned, is_unready},
    },
    model::{
        activity::{Activity, Io, Rates},
        claim::ClaimName,
        damage::UnreadableRecord,
        health::{self, Condition},
        node::NodeView,
        record::Record,
    },
    store::{Selection, Store, Survey},
};

#[derive(Serialize, Deserialize)]
pub struct Inventory {
    pub records: Vec<Arc<Record>>,
    #[serde(default)]
    pub unreadable: Vec<UnreadableRecord>,
    pub nodes: Vec<NodeView>,
    /// The claim that is bound to each volume now, by volume id. A volume may have been made for another claim.
    #[serde(skip)]
    pub claims: HashMap<String, ClaimName>,
}

impl Inventory {
    /// Lists the records, and takes the nodes from the store, which must be following them. `claims` stays empty.
    pub async fn of(store: &dyn Store) -> Result<Self> {
        let Survey { records, unreadable } = store.survey(Selection::All).await?;
        Ok(Self {
            records: records.into_iter().map(Arc::new).collect(),
            unreadable,
            nodes: store.nodes().all(),
            claims: HashMap::new(),
        })
    }

    /// Takes the records and the nodes from the store's caches.
    pub fn cached(store: &dyn Store, claims: HashMap<String, ClaimName>) -> Self {
        let cache = store.cache();
        Self { records: cache.select(|_| true), unreadable: cache.unreadable(), nodes: store.nodes().all(), claims }
    }

    /// Reads the records, the nodes and the claims live.
    pub async fn of_cluster(client: &Client, store: &dyn Store) -> Result<Self> {
        let mut claims = HashMap::new();
        let note = |volume: PersistentVolume| claims.extend(claim_of(&volume));
        list_each("PersistentVolumes", &Api::all(client.clone()), None, note).await?;
        Ok(Self { claims, ..Self::without_claims(client, store).await? })
    }

    /// Like `of_cluster`, but leaves `claims` empty, which saves listing every PersistentVolume.
    pub async fn without_claims(client: &Client, store: &dyn Store) -> Result<Self> {
        let (mut down, mut cordoned) = (Vec::new(), Vec::new());
        let note = |node: Node| {
            down.extend(is_unready(&node).then(|| node.name_any()));
            cordoned.extend(is_cordoned(&node).then(|| node.name_any()));
        };
        list_each("nodes", &Api::all(client.clone()), None, note).await?;
        let view = |pools: NodePools| NodeView {
            up: !down.contains(&pools.name_any()),
            is_cordoned: cordoned.contains(&pools.name_any()),
            name: pools.name_any(),
            report: pools.spec.report.into(),
        };
        let nodes = list_all("nodepools", &Api::all(client.clone()), None).await?.into_iter().map(view).collect();
        Ok(Self { nodes, ..Self::of(store).await? })
    }

    /// Returns a function that gives a volume's condition.
    pub fn health(&self) -> impl Fn(&Record) -> Condition {
        let broken: Vec<Arc<Record>> =
            self.records.iter().filter(|record| health::is_broken_snapshot(record)).cloned().collect();
        move |record| health::of_volume(record, &self.nodes, &broken)
    }

    /// A line for each thing that a node has found damaged.
    pub fn damage(&self) -> Vec<String> {
        self.nodes.iter().flat_map(|node| node.report.describe_damage(&node.name)).collect()
    }

    /// What the node that has the volume's device reports, unless that node is down.
    pub fn activity(&self, record: &Record) -> Option<&Activity> {
        let primary = record.members().and_then(|members| members.primary.as_ref());
        let node = self.node(primary.map_or(&record.placement.node, |primary| &primary.node))?;
        node.up.then_some(&node.report.activity)
    }

    /// Each volume's I/O, added up over the nodes that are up. Several can have an NFS volume mounted.
    pub fn io_of_all_nodes(&self) -> HashMap<&str, Io<Rates>> {
        let mut sums = HashMap::<_, Io<Rates>>::new();
        for (id, io) in self.nodes.iter().filter(|node| node.up).flat_map(|node| &node.report.activity.io) {
            let sum = sums.entry(id.as_str()).or_default();
            *sum = sum.plus(*io);
        }
        sums
    }

    pub fn node(&self, name: &str) -> Option<&NodeView> {
        self.nodes.iter().find(|node| node.name == name)
    }
}

/// The handle of one of Cistern's PersistentVolumes, and the claim that is bound to it.
pub fn claim_of(volume: &PersistentVolume) -> Option<(String, ClaimName)> {
    let is_released = volume.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Released");
    Some((handle_of(volume)?.into(), bound_claim(volume).filter(|_| !is_released)?.into()))
}
