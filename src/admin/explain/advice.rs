//! The fixes that `cistern explain` suggests for faults of several kinds.

use kube::ResourceExt;

use super::facts::Facts;
use crate::model::record::placement::Storage;

/// Says how to get the node's agent running again.
pub fn how_to_revive(facts: &Facts, node: &str) -> String {
    match (facts.inventory.node(node), facts.agent_on(node)) {
        (Some(view), _) if !view.up => {
            format!("bring it back; if it is lost for good, run `cistern retire-node {node}`")
        }
        (_, Some(pod)) => {
            format!("see `kubectl -n {} logs {}`", pod.namespace().unwrap_or_default(), pod.name_any())
        }
        (_, None) => format!("check that the DaemonSet cistern-node has a running pod on node {node}"),
    }
}

/// Suggests a fix for an error message that gives none.
pub fn advice_on(facts: &Facts, message: &str) -> String {
    let of_record = facts.record.as_ref().and_then(|record| match &record.placement.storage {
        Storage::Nfs(directory) => Some(directory.server.to_string()),
        Storage::Local { .. } => None,
    });
    let of_class = || facts.parameters()?.ok()?.export().ok().map(|(server, _)| server.to_string());
    match of_record.or_else(of_class).filter(|_| message.contains("mount")) {
        Some(server) => {
            format!("check that NFS server {server} is up, that the nodes reach it, and that it exports to them")
        }
        None => "it is tried again by itself; the agent's log has more".into(),
    }
}
