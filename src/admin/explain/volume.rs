//! What a claim's record, its node and its mounts say.

use super::{advice::advice_on, facts::Facts, installation::Installation};
use crate::{
    inventory::rows::state_of,
    kube::crds::{
        mirrors::{Condition, MirrorRelationship},
        operations::{Operation, Phase},
    },
    model::{
        diagnosis::Findings,
        health::of_replicas,
        id::VolumeId,
        record::{Record, desired::State},
    },
};

const NEARLY_FULL_PERCENT: u8 = 95;

pub fn judge_volume(facts: &Facts, findings: &mut Findings) {
    if let Some(journal) = &facts.journal {
        let (spec, claim) = (&journal.spec, &facts.claim.reference);
        let text = format!("it is being moved to node {}, and is at the step {:?}", spec.to, spec.step);
        let status = journal.status.clone().unwrap_or_default();
        let again = format!("run `cistern move {claim} --to {}` to go on, or give it up with --abort", spec.to);
        let fix = if journal.phase() == Phase::Stopped { again } else { "see `kubectl get moves`".into() };
        let why = status.error.or(status.message).map(|why| format!(": {why}")).unwrap_or_default();
        findings.notice("move", text + &why, fix);
    }
    if let Some(relationship) = &facts.relationship {
        judge_mirror(relationship, findings);
    }
    match (&facts.record, facts.handle.as_deref()) {
        (Some(record), _) => judge_record(facts, record, findings),
        (None, Some("")) => findings.notice("volume", "it is not Cistern's", "`cistern adopt` can take it over"),
        (None, Some(id)) if VolumeId::parse(id).is_some() => {
            findings.fault(format!("volume {id}"), "it has no record", "run `cistern recover`");
        }
        (None, _) => {}
    }
}

pub fn judge_mirror(relationship: &MirrorRelationship, findings: &mut Findings) {
    let Some(status) = &relationship.status else { return };
    let state = status.state.map(|state| format!("{state:?}").to_lowercase()).unwrap_or_default();
    match &status.message {
        Some(message) if matches!(status.state, Some(Condition::Failed | Condition::Invalid)) => {
            findings.error("mirror", message, "correct its MirrorRelationship");
        }
        Some(message) => {
            findings.notice("mirror", format!("it is {state}: {message}"), "it is tried again by itself");
        }
        None => findings.ok("mirror", format!("it is {state}")),
    }
}

/// Returns false, with a fault, if the record needs an agent that is not working on it.
pub fn judge_agent(
    installation: &Installation,
    record: &Record,
    is_ignored: bool,
    mount_advice: &str,
    findings: &mut Findings,
) -> bool {
    let (id, node) = (record.id(), &record.placement.node);
    let (subject, revive) =
        (format!("{} {id}", if id.is_snapshot() { "snapshot" } else { "volume" }), installation.how_to_revive(node));
    let silence = format!("the agent on node {node} does not answer");
    match installation.absence_of_agent(node).filter(|_| id.is_local() || record.needs_agent()) {
        Some(why) => findings.fault(subject, why, revive),
        None if !is_ignored => return true,
        None if id.is_local() => findings.fault(subject, silence, revive),
        // An export that does not answer keeps the agent from even beginning.
        None => findings.fault(
            subject,
            format!("{silence}, or cannot mount the export"),
            format!("{mount_advice}; if so, {revive}"),
        ),
    }
    false
}

pub fn place_of(record: &Record) -> String {
    if let Some(members) = record.members() {
        let nodes: Vec<&str> = members.current().map(|leg| leg.node.as_str()).collect();
        return format!(", with current legs on {}", nodes.join(", "));
    }
    record.pool().map(|pool| format!(", in pool {pool} on node {}", record.placement.node)).unwrap_or_default()
}

fn judge_record(facts: &Facts, record: &Record, findings: &mut Findings) {
    let subject = format!("volume {}", record.id());
    let mount_advice = advice_on(facts, "mount");
    if let Some(why) = of_replicas(record) {
        return findings.error(subject, &why, "see docs/replicas.md");
    }
    if !judge_agent(&facts.installation, record, facts.is_ignored, &mount_advice, findings) {
        return;
    }
    let mut failure = record.status.failure.as_ref().map(|fault| fault.message.clone());
    if let Some(why) = failure.take_if(|_| record.is_usable()) {
        findings.notice(&subject, format!("its last change was turned down: {why}"), "it works as it did before");
    }
    if let Some(why) = failure
        .or_else(|| record.obstacle().map(String::from))
        .or_else(|| facts.installation.inventory.health()(record))
    {
        return findings.error(subject, &why, &advice_on(facts, &why));
    }
    let text = format!("it is {}{}", state_of(record), place_of(record));
    if record.desired.state == State::Provisional && record.is_usable() {
        findings.notice(&subject, text, "if that lasts, check the cistern-controller pods");
    } else {
        findings.ok(&subject, text);
    }
    if let Some(encryption) = record.encryption() {
        match record.status.header.as_ref().and_then(|header| header.rotation_failure.as_ref()) {
            Some(why) => {
                findings.fault("encryption", format!("its passphrase was not rotated: {why}"), advice_on(facts, why));
            }
            None => findings.ok("encryption", format!("its passphrase is in {}", encryption.describe_secret())),
        }
    }
    let activity = facts.installation.inventory.activity(record);
    judge_fill(&subject, activity.and_then(|it| it.used.get(&record.id().to_string()).copied()), findings);
}

pub fn judge_fill(subject: &str, percent: Option<u8>, findings: &mut Findings) {
    if let Some(percent) = percent.filter(|percent| *percent >= NEARLY_FULL_PERCENT) {
        findings.fault(
            subject,
            format!("its filesystem is {percent}% full"),
            "raise the claim's request; it grows while in use",
        );
    }
}
