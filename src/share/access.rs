//! Keeps the list of addresses that servers admit, and the NetworkPolicy that says the same.

use k8s_openapi::api::{
    core::v1::{ConfigMap, Node},
    networking::v1::NetworkPolicy,
};
use serde_json::{Value, json};

use super::{
    Shares,
    clients::Clients,
    ganesha::READY_PORT,
    object::text,
    workload::{COMPONENT_LABEL, SERVER},
};
use crate::model::{error::Result, share::NFS_PORT};

/// Of the ConfigMap and of the NetworkPolicy.
pub const NAME: &str = "cistern-share-clients";

impl Shares {
    /// A node that is dropped loses its mounts at once. So a missing report drops none: only a missing Node does.
    pub(super) async fn admit_nodes(&self) -> Result<()> {
        let list = self.own::<ConfigMap>(NAME);
        let stored = list.get().await?.unwrap_or_default();
        let earlier = Clients::parse(text(&stored["data"][Clients::KEY])).unwrap_or_default();
        let reports = self.store.nodes().all().into_iter().filter(|node| !node.report.addresses.is_empty());
        let mut clients = Clients {
            nodes: reports.map(|node| (node.name, node.report.addresses.clone())).collect(),
            networks: self.config.client_networks.iter().cloned().collect(),
        };
        for (node, addresses) in earlier.nodes {
            if !clients.nodes.contains_key(&node) && self.global::<Node>(&node).get().await?.is_some() {
                clients.nodes.insert(node, addresses);
            }
        }
        self.own::<NetworkPolicy>(NAME).apply(policy(&clients)).await?;
        list.apply(json!({"data": {Clients::KEY: json!(clients).to_string()}})).await.map(drop)
    }
}

fn policy(clients: &Clients) -> Value {
    let from: Vec<Value> = clients.cidrs().map(|cidr| json!({"ipBlock": {"cidr": cidr}})).collect();
    let ports = [NFS_PORT, READY_PORT].map(|port| json!({"port": port, "protocol": "TCP"}));
    // A rule with no sources would admit everything.
    let ingress = (!from.is_empty()).then(|| json!([{"from": from, "ports": ports}]));
    json!({"spec": {"podSelector": {"matchLabels": {COMPONENT_LABEL: SERVER}}, "policyTypes": ["Ingress"], "ingress": ingress}})
}
