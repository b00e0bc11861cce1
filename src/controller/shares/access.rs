//! Reconciles who may reach the servers: the ConfigMap that they read, and network policies that say the same.
//!
//! A client that is dropped loses its mounts at once, so a missing report or a malformed policy drops none.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    api::{
        core::v1::{ConfigMap, Node},
        networking::v1::{
            IPBlock, NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec,
        },
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::{
    Resource, ResourceExt,
    api::{ApiResource, GroupVersionKind},
};
use serde::Deserialize;
use serde_json::json;

use super::cluster::{COMPONENT_LABEL, Cluster, Component};
use crate::{
    kube::{
        api::list_all,
        crds::policies::{ExportPolicy, ExportPolicySpec},
        error::Result,
        events::Notice,
        object::{Object, dynamic_api, resource_of},
    },
    model::{
        export_policy::{ExportRule, Network},
        share::{NFS_PORT, READY_PORT},
        share_clients::Clients,
    },
    store::Store,
};

/// The name of the ConfigMap and of the network policies.
pub const NAME: &str = "cistern-share-clients";
const PORTS: [u16; 2] = [NFS_PORT, READY_PORT];

pub struct Access {
    pub cluster: Cluster,
    /// The networks that are admitted besides the nodes' own addresses.
    pub networks: Vec<Network>,
    pub store: Arc<dyn Store>,
}

impl Access {
    pub async fn reconcile(&self) -> Result<()> {
        let list = self.cluster.own::<ConfigMap>(NAME);
        let stored = list.get().await?.and_then(|found| found.data?.remove(Clients::KEY));
        let earlier = stored.and_then(|text| Clients::parse(&text).ok()).unwrap_or_default();
        let reports = self.store.nodes().all().into_iter().filter(|node| !node.report.addresses.is_empty());
        let mut clients = Clients {
            nodes: reports.map(|node| (node.name, node.report.addresses.clone())).collect(),
            networks: self.networks.iter().cloned().collect(),
            policies: earlier.policies,
        };
        self.update_policies(&mut clients.policies).await?;
        // A node whose report is missing keeps its addresses for as long as its Node exists.
        for (node, addresses) in earlier.nodes {
            if !clients.nodes.contains_key(&node) && self.cluster.global::<Node>(&node).get().await?.is_some() {
                clients.nodes.insert(node, addresses);
            }
        }
        self.cluster.own(NAME).apply(network_policy(&clients)).await?;
        let data = [(Clients::KEY.into(), json!(clients).to_string())].into();
        list.apply(ConfigMap { data: Some(data), ..ConfigMap::default() }).await?;
        self.admit_nodes_through_cilium().await
    }

    /// Adds a second policy where Cilium is installed. Cilium knows nodes by identity, and matches none against an
    /// `ipBlock`.
    async fn admit_nodes_through_cilium(&self) -> Result<()> {
        let kind = GroupVersionKind::gvk("cilium.io", "v2", "CiliumNetworkPolicy");
        let resource = ApiResource::from_gvk_with_plural(&kind, "ciliumnetworkpolicies");
        let policy = Object::dynamic(&self.cluster.client, resource, Some(&self.cluster.namespace), NAME);
        if policy.is_of_known_kind().await? {
            let ports = PORTS.map(|port| json!({"port": port.to_string(), "protocol": "TCP"}));
            let ingress = json!([{"fromEntities": ["host", "remote-node"], "toPorts": [{"ports": ports}]}]);
            policy.apply_json(json!({"spec": {"endpointSelector": servers(), "ingress": ingress}})).await?;
        }
        Ok(())
    }

    /// Reads the ExportPolicies into `policies`. A deleted or malformed one keeps its old rules while a share uses it.
    async fn update_policies(&self, policies: &mut BTreeMap<String, Vec<ExportRule>>) -> Result<()> {
        let in_use = self.store.cache().select(|record| record.identity.settings.export_policy.is_some());
        policies.retain(|name, _| {
            in_use.iter().any(|record| record.identity.settings.export_policy.as_ref() == Some(name))
        });
        let (client, resource) = (&self.cluster.client, resource_of::<ExportPolicy>());
        for policy in list_all("ExportPolicies", &dynamic_api(client, &resource, None), None).await? {
            match ExportPolicySpec::deserialize(&policy.data["spec"]) {
                Ok(spec) => drop(policies.insert(policy.name_any(), spec.rules)),
                Err(error) => Notice::warning(policy.object_ref(&resource), "NotApplied", error).post(client).await,
            }
        }
        Ok(())
    }
}

fn servers() -> LabelSelector {
    let labels = [(COMPONENT_LABEL.into(), Component::Server.name().into())].into();
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}

fn network_policy(clients: &Clients) -> NetworkPolicy {
    let peer = |network: &Network| NetworkPolicyPeer {
        ip_block: Some(IPBlock { cidr: network.to_string(), except: None }),
        ..NetworkPolicyPeer::default()
    };
    let from: Vec<_> = clients.all().iter().map(peer).collect();
    let ports = PORTS.map(|port| NetworkPolicyPort {
        port: Some(IntOrString::Int(port.into())),
        protocol: Some("TCP".into()),
        end_port: None,
    });
    // A rule with no sources would admit everything.
    let ingress =
        (!from.is_empty()).then(|| vec![NetworkPolicyIngressRule { from: Some(from), ports: Some(ports.into()) }]);
    let spec = NetworkPolicySpec {
        pod_selector: Some(servers()),
        policy_types: Some(vec!["Ingress".into()]),
        ingress,
        egress: None,
    };
    NetworkPolicy { spec: Some(spec), ..NetworkPolicy::default() }
}
