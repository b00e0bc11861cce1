//! Why a claim's pod does not run.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{advice::advice_on, facts::Facts, warnings::MOUNT_FAILURES};
use crate::{kube::pods, model::diagnosis::Findings};

pub fn judge_pod(facts: &Facts, pod: &Pod, findings: &mut Findings) {
    let (subject, node) =
        (format!("pod {}", pod.name_any()), pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()));
    match (node, facts.warnings.latest(pod.uid().as_deref(), &MOUNT_FAILURES)) {
        (None, _) => {
            let why = why_unscheduled(pod).unwrap_or_default();
            findings.fault(subject, format!("it is not scheduled: {why}"), advice_on_scheduling(facts, why));
        }
        (Some(node), _) if pods::is_running(pod) => {
            findings.ok(subject, format!("it runs on node {node}"));
        }
        (Some(node), _) if let Some(why) = facts.installation.absence_of_agent(node) => {
            findings.fault(subject, why, facts.installation.how_to_revive(node));
        }
        (Some(node), Some(why)) => {
            findings.fault(
                subject,
                format!("node {node} cannot mount one of its volumes: {why}"),
                advice_on(facts, why),
            );
        }
        (Some(node), None) => {
            findings.notice(subject, format!("it has not started on node {node}"), "run this again in a moment");
        }
    }
}

/// `None` if the pod has a node.
pub fn why_unscheduled(pod: &Pod) -> Option<&str> {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let unscheduled = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let why = unscheduled.and_then(|condition| condition.message.as_deref()).unwrap_or("no reason is given yet");
    pod.spec.as_ref().is_none_or(|spec| spec.node_name.is_none()).then_some(why)
}

fn advice_on_scheduling(facts: &Facts, why: &str) -> &'static str {
    if why.contains("free storage") {
        "the scheduler learns of room from the controller's provisioner, up to a minute late; if this lasts, check \
         that container, and the pod's other claims"
    } else if facts.record.as_ref().is_some_and(|record| record.has_node_affinity()) {
        "let it run where its volume is, or see `cistern move`"
    } else {
        "give it a node that meets those needs"
    }
}
