//! A node's CSI topology, as a pure function of its Node's labels.

use std::collections::BTreeMap;

use crate::model::{
    DRIVER_NAME,
    node::{Topology, node_topology},
};

/// Returns the node's own segment, its zone and region, and the labels named in `extra`. CSI allows a driver one
/// prefix, so each label is repeated under Cistern's.
pub fn from_labels(node: &str, labels: &BTreeMap<String, String>, extra: &[String]) -> Topology {
    let mut topology = node_topology(node);
    let usual = ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"];
    for label in extra.iter().map(String::as_str).chain(usual) {
        let name = label.rsplit('/').next().unwrap_or(label);
        // kubelet refuses a value that differs from the label it set before, so that label wins.
        let ours = format!("{DRIVER_NAME}/{name}");
        if let Some(value) = labels.get(&ours).or_else(|| labels.get(label)) {
            topology.insert(ours, value.clone());
        }
    }
    topology
}
