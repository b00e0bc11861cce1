//! Follows a claim through its class, the nodes' room, its record, its node and its pods, and says what is wrong.

mod facts;
mod pending;
mod volume;

use k8s_openapi::api::core::v1::Pod;
use kube::{Client, ResourceExt};

use self::facts::Facts;
use super::error::Result;
use crate::{
    admin::shared_volumes::{SharedVolumeSummary, shared_volumes},
    kube::pods,
    model::{claim::ClaimName, diagnosis::Findings},
    store::Store,
};

pub async fn explain(client: &Client, store: &dyn Store, name: &ClaimName) -> Result<Findings> {
    let (mut findings, facts) = (Findings::default(), Box::pin(Facts::read(client, store, name)).await?);
    let is_it = |volume: &SharedVolumeSummary| {
        let is_in_reach = volume.namespace.as_ref().is_none_or(|namespace| *namespace == name.namespace);
        volume.claim == name.name || facts.is_none() && is_in_reach && volume.name == name.name
    };
    let shared = shared_volumes(client).await?.into_iter().find(is_it);
    match (&facts, &shared) {
        (None, None) => findings.fault(
            format!("claim {name}"),
            "it does not exist",
            "check its name, and give its namespace with -n",
        ),
        (Some(facts), _) => facts.judge(&mut findings),
        (None, Some(_)) => {}
    }
    if let Some(volume) = shared {
        judge_shared_volume(volume, &mut findings);
    }
    Ok(findings)
}

fn judge_shared_volume(volume: SharedVolumeSummary, findings: &mut Findings) {
    let subject = format!("shared volume {}", volume.name);
    match &volume.problem {
        Some(problem) => findings.error(&subject, problem, "look at the pods and claims of Cistern's namespace"),
        None => findings.sound(&subject, "it is ready"),
    }
    let held = volume.synced_at.map_or_else(|| "nothing yet".into(), |time| format!("what was synced at {time}"));
    if let Some(error) = volume.sync_error {
        let fix =
            format!("correct its source or that source's Secret; it is tried again by itself, and pods see {held}");
        findings.fault(subject, format!("its sync fails: {error}"), fix);
    }
}

impl Facts {
    fn judge(&self, findings: &mut Findings) {
        let subject = format!("claim {}", self.claim.reference);
        match &self.claim.bound_to {
            _ if self.claim.terminating => self.judge_deletion(&subject, findings),
            Some(name) if self.handle.is_some() => findings.sound(subject, format!("it is bound to {name}")),
            Some(_) if self.journal.is_some() => {}
            Some(name) => {
                findings.fault(subject, format!("its PersistentVolume {name} is missing"), "run `cistern recover`");
            }
            None => {
                findings.sound(subject, "it exists, and waits for a volume");
                self.judge_pending(findings);
            }
        }
        self.judge_volume(findings);
        if findings.faults() == 0 {
            self.pods.iter().for_each(|pod| self.judge_pod(pod, findings));
        }
    }

    fn judge_deletion(&self, subject: &str, findings: &mut Findings) {
        let holders: Vec<String> =
            self.pods.iter().filter(|pod| pods::may_have_mounts(pod)).map(ResourceExt::name_any).collect();
        if !holders.is_empty() {
            let fix = format!(
                "stop what owns them, or run `kubectl -n {} delete pod {}`",
                self.claim.reference.namespace,
                holders.join(" ")
            );
            findings.fault(
                subject,
                format!("its deletion waits for the pods that have it: {}", holders.join(", ")),
                fix,
            );
        } else if self.claim.is_guarded() {
            findings.fault(
                subject,
                "its deletion waits for the leak guard",
                "check that a cistern-controller pod is running; if Cistern has been uninstalled, take the finalizer \
                 csi.cistern.dev/csi-leak-protection off the claim with `kubectl edit`",
            );
        } else {
            let text = format!("its deletion waits for the finalizers {}", self.claim.finalizers.join(", "));
            findings.fault(
                subject,
                text,
                "a VolumeSnapshot or a clone of it may be unfinished, or a pod that has ended may still name it",
            );
        }
    }

    fn advice_on_scheduling(&self, why: &str) -> &'static str {
        if why.contains("free storage") {
            "the scheduler learns of room from the controller's provisioner, up to a minute late; if this lasts, check \
             that container, and the pod's other claims"
        } else if self.record.as_ref().is_some_and(|record| record.is_pinned()) {
            "let it run where its volume is, or see `cistern move`"
        } else {
            "give it a node that meets those needs"
        }
    }

    fn judge_pod(&self, pod: &Pod, findings: &mut Findings) {
        let (subject, status) = (format!("pod {}", pod.name_any()), pod.status.clone().unwrap_or_default());
        let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
        let unscheduled =
            status.conditions.iter().flatten().find(|it| it.type_ == "PodScheduled" && it.status == "False");
        match (node, self.latest_warning(pod.uid().as_deref(), &["FailedMount", "FailedMapVolume"])) {
            (None, _) => {
                let why =
                    unscheduled.and_then(|condition| condition.message.as_deref()).unwrap_or("no reason is given yet");
                findings.fault(subject, format!("it is not scheduled: {why}"), self.advice_on_scheduling(why));
            }
            (Some(node), _) if status.phase.as_deref() == Some("Running") => {
                findings.sound(subject, format!("it runs on node {node}"));
            }
            (Some(node), _) if let Some(why) = self.absence_of_agent(node) => {
                findings.fault(subject, why, self.how_to_revive(node));
            }
            (Some(node), Some(why)) => {
                findings.fault(
                    subject,
                    format!("node {node} cannot mount one of its volumes: {why}"),
                    self.advice_on(why),
                );
            }
            (Some(node), None) => {
                findings.notice(subject, format!("it has not started on node {node}"), "run this again in a moment");
            }
        }
    }
}
