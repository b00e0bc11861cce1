//! Keeps the list of addresses that servers admit, and the NetworkPolicy that says the same.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    core::v1::{ConfigMap, Node},
    networking::v1::NetworkPolicy,
};
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, GroupVersionKind},
};
use serde_json::{Value, json};

use super::{
    Shares,
    clients::Clients,
    object::{Object, api, resource_of, text},
    workload::{COMPONENT_LABEL, SERVER},
};
use crate::{
    controller::error::Result,
    kube::{api::list_all, crds::policies::ExportPolicy, events::Notice},
    model::{export_policy::ExportRule, share::NFS_PORT},
    pods::share_server::READY_PORT,
};

/// Of the ConfigMap and of the network policies.
pub const NAME: &str = "cistern-share-clients";
const PORTS: [u16; 2] = [NFS_PORT, READY_PORT];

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
            policies: earlier.policies,
        };
        self.read_policies(&mut clients.policies).await?;
        for (node, addresses) in earlier.nodes {
            if !clients.nodes.contains_key(&node) && self.global::<Node>(&node).get().await?.is_some() {
                clients.nodes.insert(node, addresses);
            }
        }
        self.own::<NetworkPolicy>(NAME).apply(policy(&clients)).await?;
        list.apply(json!({"data": {Clients::KEY: json!(clients).to_string()}})).await?;
        self.admit_nodes_through_cilium().await
    }

    /// Cilium knows nodes by identity, and matches none against an `ipBlock`. Policies add up.
    async fn admit_nodes_through_cilium(&self) -> Result<()> {
        let kind = GroupVersionKind::gvk("cilium.io", "v2", "CiliumNetworkPolicy");
        let resource = ApiResource::from_gvk_with_plural(&kind, "ciliumnetworkpolicies");
        let policy = Object::new(&self.client, resource, Some(&self.namespace), NAME);
        if policy.is_of_known_kind().await? {
            let ports = PORTS.map(|port| json!({"port": port.to_string(), "protocol": "TCP"}));
            let ingress = json!([{"fromEntities": ["host", "remote-node"], "toPorts": [{"ports": ports}]}]);
            policy.apply(json!({"spec": {"endpointSelector": servers(), "ingress": ingress}})).await?;
        }
        Ok(())
    }

    /// Likewise, one that is deleted or has a mistake keeps its old rules for as long as a share has it.
    async fn read_policies(&self, policies: &mut BTreeMap<String, Vec<ExportRule>>) -> Result<()> {
        let in_use = self.store.cache().select(|record| record.identity.settings.export_policy.is_some());
        policies.retain(|name, _| {
            in_use.iter().any(|record| record.identity.settings.export_policy.as_ref() == Some(name))
        });
        for policy in list_all("ExportPolicies", &api(&self.client, &resource_of::<ExportPolicy>(), None), None).await?
        {
            match serde_json::from_value(policy.data["spec"]["rules"].clone()) {
                Ok(rules) => drop(policies.insert(policy.name_any(), rules)),
                Err(error) => {
                    Notice::warning(policy.object_ref(&resource_of::<ExportPolicy>()), "NotApplied", error)
                        .post(&self.client)
                        .await;
                }
            }
        }
        Ok(())
    }
}

fn servers() -> Value {
    json!({"matchLabels": {COMPONENT_LABEL: SERVER}})
}

fn policy(clients: &Clients) -> Value {
    let from: Vec<Value> = clients.all().iter().map(|cidr| json!({"ipBlock": {"cidr": cidr}})).collect();
    let ports = PORTS.map(|port| json!({"port": port, "protocol": "TCP"}));
    // A rule with no sources would admit everything.
    let ingress = (!from.is_empty()).then(|| json!([{"from": from, "ports": ports}]));
    json!({"spec": {"podSelector": servers(), "policyTypes": ["Ingress"], "ingress": ingress}})
}
