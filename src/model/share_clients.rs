//! Who may mount shares. The controller writes this list into a ConfigMap, and each share's server reads it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use serde::{Deserialize, Serialize};

use super::export_policy::{ExportRule, Network};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clients {
    pub nodes: BTreeMap<String, BTreeSet<IpAddr>>,
    /// Networks that count as the nodes' own.
    pub networks: BTreeSet<Network>,
    /// The ExportPolicies, by name.
    pub policies: BTreeMap<String, Vec<ExportRule>>,
}

/// An export rule, with the nodes' addresses filled in if it listed no networks.
#[derive(Debug, PartialEq, Eq)]
pub struct Admission {
    pub rule: ExportRule,
    pub is_for_nodes: bool,
}

impl Clients {
    /// The key in the ConfigMap. The digit is the version of the format.
    pub const KEY: &str = "clients1.json";

    pub fn parse(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    /// Returns the rules for a share with the named ExportPolicy, or with none. A policy that is missing admits nobody.
    pub fn rules(&self, policy: Option<&str>) -> Vec<Admission> {
        let rules = policy
            .map_or_else(|| vec![ExportRule::default()], |name| self.policies.get(name).cloned().unwrap_or_default());
        let admission = |mut rule: ExportRule| {
            let is_for_nodes = rule.networks.is_empty();
            if is_for_nodes {
                rule.networks = self.of_nodes().into_iter().collect();
            }
            (!rule.networks.is_empty()).then_some(Admission { rule, is_for_nodes })
        };
        rules.into_iter().filter_map(admission).collect()
    }

    /// Returns every network that some share admits.
    pub fn all(&self) -> BTreeSet<Network> {
        self.policies.values().flatten().flat_map(|rule| rule.networks.clone()).chain(self.of_nodes()).collect()
    }

    fn of_nodes(&self) -> BTreeSet<Network> {
        self.nodes.values().flatten().copied().map(Network::from).chain(self.networks.iter().cloned()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_addresses_and_networks_can_be_listed() {
        let text = r#"{"nodes": {"a": ["10.0.0.1", "fd00::1"], "b": ["10.0.0.1"]}, "networks": ["10.1.0.0/16"], "policies": {}}"#;
        let clients = Clients::parse(text).unwrap();
        assert_eq!(serde_json::json!(clients.all()), serde_json::json!(["10.0.0.1/32", "10.1.0.0/16", "fd00::1/128"]));
        assert_eq!(clients.rules(None)[0].rule.networks.len(), 3);
        assert_eq!(clients.rules(Some("missing")), []);
        for bad in ["*", "10.0.0.1", "10.0.0.0/33", "0.0.0.0/0", "10.0.0.0/8; Access_Type = RW"] {
            assert!(Clients::parse(&text.replace("10.1.0.0/16", bad)).is_err(), "{bad}");
        }
    }

    #[test]
    fn the_sample_list_reads_back_whole() {
        let text = std::fs::read_to_string(crate::formats::sample("share").join(Clients::KEY)).unwrap();
        let again = serde_json::json!(Clients::parse(&text).unwrap());
        crate::formats::assert_keeps(&text.parse().unwrap(), &again, Clients::KEY);
    }
}
