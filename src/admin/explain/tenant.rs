//! `explain` with a tenant's rights, from what is in the namespace: its objects, their events and its `VolumeReport`.

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::DynamicObject};

use super::{
    claim::judge_deletion,
    pod::why_unscheduled,
    shared_volume::judge_shared_volume,
    volume::{judge_fill, judge_mirror},
    warnings::{MOUNT_FAILURES, Warnings},
};
use crate::{
    admin::{error::Result, tenant_view::read_reports},
    inventory::shared_volumes::shared_volumes_in,
    kube::{
        api::list_all,
        claims::{Claim, Claims},
        crds::{mirrors::MirrorRelationship, volume_report::VolumeReportSpec},
        object::Object,
        pods,
        snapshots::{has_snapshot_api, snapshot_resource},
    },
    model::{claim::ClaimName, diagnosis::Findings, id::VolumeId, row::VolumeRow},
};

const ASK: &str = "ask an administrator to run this command, which shows them more";

/// Explains everything that has this name.
pub async fn explain_to_tenant(client: &Client, name: &ClaimName) -> Result<Findings> {
    let (mut findings, namespace) = (Findings::default(), Some(&*name.namespace));
    let report = read_reports(client, namespace).await?.pop().unwrap_or_default();
    if let Some(claim) = Claims::new(client.clone()).named(&name.namespace, &name.name).await? {
        Box::pin(explain_claim(client, &claim, &report, &mut findings)).await?;
    }
    if has_snapshot_api(client).await?
        && let Some(snapshot) = Object::dynamic(client, snapshot_resource(), namespace, &name.name).get().await?
    {
        judge_snapshot(&snapshot, &mut findings);
    }
    let mut shared = shared_volumes_in(client, namespace).await?.into_iter();
    if let Some(volume) = shared.find(|volume| volume.name == name.name || volume.claim == name.name) {
        judge_shared_volume(volume, &mut findings);
    }
    if findings.0.is_empty() {
        findings.nothing_named(name);
    } else if let Some(allowance) = report.allowance {
        findings.ok("allowance", format!("the namespace stores {} of {allowance}", report.stored.roughly()));
    }
    Ok(findings)
}

async fn explain_claim(
    client: &Client,
    claim: &Claim,
    report: &VolumeReportSpec,
    findings: &mut Findings,
) -> Result<()> {
    let (own, subject) = (&claim.reference, format!("claim {}", claim.reference));
    let warnings = Warnings::read(client, &own.namespace).await?;
    let mut pods = pods::with_claim(client, &own.namespace, &own.name).await?;
    pods.retain(|pod| !pods::has_ended(pod));
    match (&claim.bound_to, warnings.latest(Some(&own.uid), &["ProvisioningFailed"])) {
        _ if claim.terminating => judge_deletion(claim, &pods, &subject, findings),
        (Some(volume), _) => findings.ok(subject, format!("it is bound to {volume}")),
        (None, Some(why)) => findings.error(subject, why, ASK),
        (None, None) if pods.is_empty() => {
            findings.notice(subject, "it has no volume yet", "most classes make one only for a pod; start its pod");
        }
        (None, None) => findings.notice(subject, "it waits for a volume", format!("if that lasts, {ASK}")),
    }
    let relationships: Vec<MirrorRelationship> =
        list_all("MirrorRelationships", &Api::namespaced(client.clone(), &own.namespace), None).await?;
    if let Some(relationship) = relationships.iter().find(|found| found.spec.local() == own.name) {
        judge_mirror(relationship, findings);
    }
    let is_own =
        |row: &&VolumeRow| row.claim.as_ref() == Some(&own.name) && !row.id.as_ref().is_some_and(VolumeId::is_snapshot);
    for row in report.rows.iter().filter(is_own) {
        judge_row(row, findings);
    }
    if findings.faults() == 0 {
        for pod in &pods {
            judge_pod(pod, &warnings, findings);
        }
    }
    Ok(())
}

fn judge_row(row: &VolumeRow, findings: &mut Findings) {
    let subject = format!("volume {}", row.name);
    let place = row.node.as_ref().map(|node| format!(", on node {node}")).unwrap_or_default();
    match &row.problem {
        Some(problem) => findings.error(&subject, problem, ASK),
        None => findings.ok(&subject, format!("it is {}{place}", row.state)),
    }
    judge_fill(&subject, row.used_percent, findings);
}

fn judge_pod(pod: &Pod, warnings: &Warnings, findings: &mut Findings) {
    let subject = format!("pod {}", pod.name_any());
    match (why_unscheduled(pod), warnings.latest(pod.uid().as_deref(), &MOUNT_FAILURES)) {
        (Some(why), _) => findings.fault(subject, format!("it is not scheduled: {why}"), ASK),
        _ if pods::is_running(pod) => findings.ok(subject, "it runs"),
        (None, Some(why)) => findings.error(subject, &format!("one of its volumes cannot be mounted: {why}"), ASK),
        (None, None) => findings.notice(subject, "it has not started", "run this again in a moment"),
    }
}

fn judge_snapshot(snapshot: &DynamicObject, findings: &mut Findings) {
    let (subject, status) = (format!("snapshot {}", snapshot.name_any()), &snapshot.data["status"]);
    match status["error"]["message"].as_str() {
        _ if status["readyToUse"] == true => findings.ok(subject, "it is ready"),
        Some(error) => findings.error(subject, crate::kube::events::words_of_call(error).unwrap_or(error), ASK),
        None => findings.notice(subject, "it is not ready yet", format!("if that lasts, {ASK}")),
    }
}
