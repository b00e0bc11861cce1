//! Reads a Node's state.

use k8s_openapi::api::core::v1::Node;

/// Whether the Node has a Ready condition that is not True. A Node without the condition counts as ready.
pub fn is_unready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status != "True")
}

pub fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}
