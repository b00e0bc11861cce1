//! Why a claim's pod does not run.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{advice::advice_on, facts::Facts};
use crate::model::diagnosis::Findings;

pub fn judge_pod(facts: &Facts, pod: &Pod, findings: &mut Findings) {
    let (subject, status) = (format!("pod {}", pod.name_any()), pod.status.clone().unwrap_or_default());
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
    let unscheduled = status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False");
    match (node, facts.latest_warning(pod.uid().as_deref(), &["FailedMount", "FailedMapVolume"])) {
        (None, _) => {
            let why =
                unscheduled.and_then(|condition| condition.message.as_deref()).unwrap_or("no reason is given yet");
            findings.fault(subject, format!("it is not scheduled: {why}"), advice_on_scheduling(facts, why));
        }
        (Some(node), _) if status.phase.as_deref() == Some("Running") => {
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
