//! Why a claim has no volume yet: its class, its annotations, and the nodes' room.

use kube::ResourceExt;

use super::{
    advice::{NEW_CLASS, advice_on},
    facts::{DataSource, Facts},
};
use crate::model::{
    DRIVER_NAME, annotations::Annotations, diagnosis::Findings, names::nearest, node::NodeView, parameters::Parameters,
};

const MAX_NODES_NAMED: usize = 5;

pub fn judge_pending(facts: &Facts, findings: &mut Findings) {
    let Some(parameters) = judge_class(facts, findings) else { return };
    if let Err(error) = Annotations::parse(&facts.claim.annotations) {
        return findings.error("annotations", &error.to_string(), "correct it");
    }
    match &facts.source {
        Some(DataSource::Claim(name, None)) => findings.fault(
            format!("source claim {name}"),
            "it does not exist",
            "correct dataSource; the source must be in the same namespace",
        ),
        Some(DataSource::Claim(name, Some(false))) => findings.fault(
            format!("source claim {name}"),
            "it has no volume yet",
            format!("see `cistern explain {name}`"),
        ),
        _ => {}
    }
    // A claim that has a record has been given its room.
    if facts.record.is_some() {
        return;
    }
    let has_storage = ["shareFromPVC", "importOriginalName"]
        .iter()
        .any(|key| Annotations::lone(&facts.claim.annotations, key).is_some());
    if !parameters.is_nfs() && !has_storage {
        judge_room(facts, parameters.pool().unwrap_or_default(), findings);
    }
    let waits_for_a_pod =
        facts.class.as_ref().and_then(|class| class.volume_binding_mode.as_deref()) == Some("WaitForFirstConsumer");
    match facts.warnings.latest(Some(&facts.claim.reference.uid), &["ProvisioningFailed"]) {
        _ if findings.faults() > 0 => {}
        Some(why) => findings.error("provisioning", why, &advice_on(facts, why)),
        None if waits_for_a_pod && facts.claim.selected_node.is_none() => {
            if facts.pods.is_empty() && facts.relationship.is_none() {
                findings.notice(
                    "provisioning",
                    "its class makes a volume only once a pod has the claim",
                    "start that pod",
                );
            }
        }
        None => findings.fault(
            "provisioning",
            "nothing has begun on it",
            "if it is more than a moment old, check the cistern-controller pods and their provisioner containers",
        ),
    }
}

fn judge_class(facts: &Facts, findings: &mut Findings) -> Option<Parameters> {
    let Some(class) = &facts.class else {
        match facts.claim.terms.storage_class.as_deref().filter(|name| !name.is_empty()) {
            Some(name) => findings.fault(
                format!("class {name}"),
                "it does not exist",
                "make it, or name one of `kubectl get storageclasses`",
            ),
            None => findings.fault(
                "class",
                "the claim names none",
                "make the claim again with a storageClassName, or mark a class as the default",
            ),
        }
        return None;
    };
    let subject = format!("class {}", class.name_any());
    if class.provisioner != DRIVER_NAME {
        findings.fault(
            subject,
            format!("it is for the driver {}", class.provisioner),
            format!("for Cistern, its provisioner is {DRIVER_NAME}"),
        );
        return None;
    }
    let check = |parameters: Parameters| {
        if parameters.is_nfs() {
            parameters.export().map(drop)
        } else {
            parameters.pool().and(parameters.content(&[])).map(drop)
        }?;
        Ok(parameters)
    };
    match facts.parameters()?.and_then(check) {
        Ok(parameters) => {
            findings.ok(subject, "it is Cistern's, and its parameters are known");
            Some(parameters)
        }
        Err(error) => {
            findings.fault(subject, error.to_string(), NEW_CLASS);
            None
        }
    }
}

fn judge_room(facts: &Facts, pool: Option<&str>, findings: &mut Findings) {
    let (nodes, wanted) = (
        &facts.installation.inventory.nodes,
        pool.map_or_else(|| "a default pool".into(), |name| format!("a pool {name}")),
    );
    if nodes.is_empty() {
        return findings.fault("nodes", "no agent has reported", "check the pods of the DaemonSet cistern-node");
    }
    let mut having: Vec<(&NodeView, _)> =
        nodes.iter().filter_map(|node| Some((node, node.report.pool(pool)?))).collect();
    if having.is_empty() {
        let known: Vec<&str> =
            nodes.iter().flat_map(|node| &node.report.pools).map(|pool| pool.name.as_str()).collect();
        let near = nearest(pool.unwrap_or_default(), &known)
            .map(|name| format!(", or name {name} in the class ({NEW_CLASS})"));
        return findings.fault(
            "pool",
            format!("no node has {wanted}"),
            format!("add it to the chart's pools{}", near.unwrap_or_default()),
        );
    }
    if let Some(node) = &facts.claim.selected_node
        && let Some(why) = facts.installation.absence_of_agent(node)
    {
        return findings.fault("node", why, facts.installation.how_to_revive(node));
    }
    having.sort_by_key(|(_, pool)| std::cmp::Reverse(pool.space.available));
    let roomy = having.iter().filter(|(node, pool)| {
        pool.space.available >= facts.size && facts.installation.absence_of_agent(&node.name).is_none()
    });
    match roomy.count() {
        0 => {
            let each = having.iter().take(MAX_NODES_NAMED).map(|(node, pool)| {
                let problem = facts
                    .installation
                    .absence_of_agent(&node.name)
                    .or_else(|| Some(format!("on {}, {}", node.name, pool.problem.as_ref()?)));
                problem.unwrap_or_else(|| format!("{} has {}", node.name, pool.space.available.roughly()))
            });
            let text = format!("no node has room for {}: {}", facts.size, each.collect::<Vec<_>>().join(", "));
            findings.fault(
                "capacity",
                text,
                "ask for less, delete volumes or snapshots, or add a disk; see `cistern pools`",
            );
        }
        count => findings.ok(
            "capacity",
            format!("{count} of the {} nodes that have {wanted} have room for {}", having.len(), facts.size),
        ),
    }
}
