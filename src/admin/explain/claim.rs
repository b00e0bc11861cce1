//! Judges a claim: its binding or deletion, then its volume, and then, if those are in order, its pods.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{facts::Facts, pending::judge_pending, pod::judge_pod, volume::judge_volume};
use crate::{
    kube::{claims::Claim, pods},
    model::diagnosis::Findings,
};

pub fn judge_claim(facts: &Facts, findings: &mut Findings) {
    let subject = format!("claim {}", facts.claim.reference);
    match &facts.claim.bound_to {
        _ if facts.claim.terminating => judge_deletion(&facts.claim, &facts.pods, &subject, findings),
        Some(name) if facts.handle.is_some() => findings.ok(subject, format!("it is bound to {name}")),
        Some(_) if facts.journal.is_some() => {}
        Some(name) => {
            findings.fault(subject, format!("its PersistentVolume {name} is missing"), "run `cistern recover`");
        }
        None => {
            findings.ok(subject, "it exists, and waits for a volume");
            judge_pending(facts, findings);
        }
    }
    if let Some(name) = &facts.missing_attributes_class {
        findings.fault(
            format!("attributes class {name}"),
            "it does not exist",
            "make it, or name one of `kubectl get volumeattributesclasses`",
        );
    }
    judge_volume(facts, findings);
    if findings.faults() == 0 {
        for pod in &facts.pods {
            judge_pod(facts, pod, findings);
        }
    }
}

pub fn judge_deletion(claim: &Claim, pods: &[Pod], subject: &str, findings: &mut Findings) {
    let holders: Vec<String> =
        pods.iter().filter(|pod| pods::may_have_mounts(pod)).map(ResourceExt::name_any).collect();
    if !holders.is_empty() {
        let fix = format!(
            "stop what owns them, or run `kubectl -n {} delete pod {}`",
            claim.reference.namespace,
            holders.join(" ")
        );
        findings.fault(subject, format!("its deletion waits for the pods that have it: {}", holders.join(", ")), fix);
    } else if claim.is_guarded() {
        findings.fault(
            subject,
            "its deletion waits for the leak guard",
            "check that a cistern-controller pod is running; if Cistern has been uninstalled, take the finalizer \
             csi.cistern.dev/csi-leak-protection off the claim with `kubectl edit`",
        );
    } else {
        let text = format!("its deletion waits for the finalizers {}", claim.finalizers.join(", "));
        findings.fault(
            subject,
            text,
            "a VolumeSnapshot or a clone of it may be unfinished, or a pod that has ended may still name it",
        );
    }
}
