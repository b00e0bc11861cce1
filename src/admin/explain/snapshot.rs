//! Judges a VolumeSnapshot: its claim and its class, the controllers that work on it, and its record.

use kube::{ResourceExt, api::DynamicObject};

use super::{
    advice::{RETRIED, advice_on_secret},
    installation::Installation,
    snapshot_facts::SnapshotFacts,
    volume::{judge_agent, place_of},
};
use crate::{
    inventory::rows::state_of,
    kube::snapshots::{HOW_TO_INSTALL, handle_in, parameters_of},
    model::{DRIVER_NAME, backup::id::BackupId, diagnosis::Findings, id::VolumeId, record::Record},
};

const DEFAULT_CLASS: &str = "snapshot.storage.kubernetes.io/is-default-class";
const TAKE_AGAIN: &str = "a VolumeSnapshot cannot be edited, so delete it and make it again";
const MAKE_ROOM: &str = "delete volumes or snapshots, or add a disk; see `cistern pools`";
const CHECK_SNAPSHOTTER: &str =
    "if that lasts, check the chart's snapshots.enabled, and the snapshotter containers of the cistern-controller pods";

pub fn judge_snapshot(facts: &SnapshotFacts, installation: &Installation, findings: &mut Findings) {
    let (snapshot, faults) = (&facts.snapshot, findings.faults());
    let subject = format!("snapshot {}/{}", snapshot.namespace().unwrap_or_default(), snapshot.name_any());
    let is_ready = snapshot.data["status"]["readyToUse"] == true;
    if snapshot.metadata.deletion_timestamp.is_some() {
        let text = format!("its deletion waits for the finalizers {}", snapshot.finalizers().join(", "));
        findings.fault(
            &subject,
            text,
            "a claim may still be restoring from it; otherwise check the snapshot controller",
        );
    } else {
        findings.ok(&subject, if is_ready { "it is ready" } else { "it exists, and is not ready yet" });
    }
    if let Some(driver) = facts
        .content
        .as_ref()
        .and_then(|content| content.data["spec"]["driver"].as_str())
        .filter(|driver| *driver != DRIVER_NAME)
    {
        let fix = format!("for a volume of Cistern's, name a class whose driver is {DRIVER_NAME}; {TAKE_AGAIN}");
        return findings.fault(subject, format!("it is for the driver {driver}"), fix);
    }
    match (&facts.record, facts.content.as_ref().and_then(handle_in)) {
        (Some(record), _) if !record.is_uploaded() => judge_record(facts, installation, record, findings),
        (_, Some(handle)) if BackupId::parse(handle).is_some() => judge_backup(facts, handle, is_ready, findings),
        (Some(record), _) => judge_record(facts, installation, record, findings),
        (None, Some(handle)) => findings.fault(
            format!("snapshot {handle}"),
            "it has no record",
            "check the handle, or run `cistern recover`",
        ),
        (None, None) => {
            judge_request(facts, findings);
            if findings.faults() == faults {
                judge_progress(facts, findings);
            }
        }
    }
}

/// Judges a backup that has no upload under way, and that only its bucket knows.
fn judge_backup(facts: &SnapshotFacts, handle: &str, is_ready: bool, findings: &mut Findings) {
    let subject = format!("backup {handle}");
    match facts.error().as_deref() {
        Some(why) => findings.error(subject, why, "see whether `cistern backups` lists it"),
        None if is_ready => {
            findings.ok(subject, "all of it has reached its bucket; `cistern backups` lists what is there");
        }
        None => {
            findings.notice(subject, "the snapshotter has yet to see that it is ready", "run this again in a moment");
        }
    }
}

/// Judges what the snapshot names: its claim and its class, or a content that is to exist already.
fn judge_request(facts: &SnapshotFacts, findings: &mut Findings) {
    let source = &facts.snapshot.data["spec"]["source"];
    let Some(name) = source["persistentVolumeClaimName"].as_str() else {
        if let Some(name) = source["volumeSnapshotContentName"].as_str().filter(|_| facts.content.is_none()) {
            findings.fault(format!("content {name}"), "it does not exist", "make it, or correct the name");
        }
        return;
    };
    let subject = format!("claim {name}");
    match facts.claim_handle.as_deref() {
        _ if facts.claim.is_none() => {
            findings.fault(subject, "it does not exist in this namespace", format!("check its name; {TAKE_AGAIN}"));
        }
        None => findings.fault(subject, "it has no volume yet", format!("see `cistern explain {name}`")),
        Some("") => return findings.fault(subject, "its volume is not Cistern's", "`cistern adopt` can take it over"),
        Some(handle) if VolumeId::parse(handle).is_none() => {
            findings.fault(
                subject,
                "its volume is only mounted, and has no record",
                "snapshot the claim that owns the volume, or `cistern import` it",
            );
        }
        Some(_) => findings.ok(subject, "it has a volume of Cistern's"),
    }
    judge_class(facts, findings);
}

fn judge_class(facts: &SnapshotFacts, findings: &mut Findings) {
    let named = facts.snapshot.data["spec"]["volumeSnapshotClassName"].as_str();
    let is_meant = |class: &&DynamicObject| match named {
        Some(name) => class.name_any() == name,
        None => {
            class.data["driver"] == DRIVER_NAME
                && class.annotations().get(DEFAULT_CLASS).is_some_and(|value| value == "true")
        }
    };
    let subject = format!("snapshot class{}", named.map(|name| format!(" {name}")).unwrap_or_default());
    let (text, fix) = match facts.classes.iter().filter(is_meant).collect::<Vec<_>>()[..] {
        [] if named.is_some() => {
            ("it does not exist".into(), "make it, or name one of `kubectl get volumesnapshotclasses`".into())
        }
        [] => (
            "the snapshot names none, and none of Cistern's is the default".into(),
            "add one to the chart's volumeSnapshotClasses, with default: true".into(),
        ),
        [class] if class.data["driver"] != DRIVER_NAME => (
            format!("it is for the driver {}", class.data["driver"].as_str().unwrap_or_default()),
            format!("for Cistern, its driver is {DRIVER_NAME}"),
        ),
        [class] => match parameters_of(class) {
            Ok(_) => return findings.ok(subject, "it is Cistern's, and its parameters are known"),
            Err(error) => (error.to_string(), "correct the class".into()),
        },
        _ => (
            "the snapshot names none, and several are the default".into(),
            format!("leave the annotation {DEFAULT_CLASS} on one"),
        ),
    };
    findings.fault(subject, text, fix);
}

/// Says why a snapshot whose request is in order has no storage.
fn judge_progress(facts: &SnapshotFacts, findings: &mut Findings) {
    match (facts.error().as_deref(), &facts.content) {
        (Some(why), _) if let Some(fix) = advice_on_secret(why) => findings.fault("taking it", why, fix),
        (Some(why), _) if facts.has_no_room() => findings.fault("taking it", why, MAKE_ROOM),
        (Some(why), _) => findings.error("taking it", why, RETRIED),
        (None, None) => {
            let fix = format!("if that lasts, check that it runs, or {HOW_TO_INSTALL}");
            findings.fault("snapshot controller", "it has not begun on the snapshot", fix);
        }
        (None, Some(_)) => findings.fault("snapshotter", "it has not begun on the snapshot", CHECK_SNAPSHOTTER),
    }
}

fn judge_record(facts: &SnapshotFacts, installation: &Installation, record: &Record, findings: &mut Findings) {
    if !judge_agent(installation, record, facts.is_ignored, "check that its NFS server is up", findings) {
        return;
    }
    // Each retry has a record for a moment. Until that gets storage, the last refusal stands.
    if record.status.allocation.is_none() && facts.has_no_room() {
        return judge_progress(facts, findings);
    }
    let subject = format!("snapshot {}", record.id());
    if let Some(fault) = &record.status.failure {
        return findings.error(subject, &fault.message, "delete it, and take another");
    }
    match record.obstacle().map(String::from).or_else(|| installation.inventory.health()(record)) {
        Some(why) => findings.error(subject, &why, RETRIED),
        None if record.is_upload_due() => {
            findings.notice(subject, format!("it is {}", state_of(record)), "run this again in a moment");
        }
        None if record.is_usable() => findings.ok(subject, format!("it is {}{}", state_of(record), place_of(record))),
        None => findings.notice(subject, "it is being copied", "run this again in a moment"),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use serde_json::json;

    use super::*;
    use crate::{
        inventory::Inventory,
        model::{
            error::ModelError,
            node::{NodeReport, NodeView, PoolReport},
            record::status::Phase,
        },
    };

    /// The advice for a snapshot that was last refused for lack of room, and whose retry has made `record`.
    fn advice_during_a_retry(record: Record) -> Option<String> {
        let status = json!({"error": {"message": "rpc error: code = ResourceExhausted desc = pool main is full"}});
        let pool = PoolReport { name: Record::example().pool().unwrap().into(), ..PoolReport::default() };
        let report = NodeReport { pools: vec![pool], ..NodeReport::default() };
        let node =
            NodeView { name: record.placement.node.clone(), up: true, is_cordoned: false, report: report.into() };
        let inventory = Inventory { records: vec![], unreadable: vec![], nodes: vec![node], claims: HashMap::new() };
        let facts = SnapshotFacts {
            snapshot: serde_json::from_value(json!({"metadata": {"name": "monday"}, "status": status})).unwrap(),
            content: None,
            classes: vec![],
            claim: None,
            claim_handle: None,
            record: Some(record.into()),
            is_ignored: false,
        };
        let mut findings = Findings::default();
        judge_snapshot(&facts, &Installation { inventory, agents: vec![] }, &mut findings);
        findings.0.pop().unwrap().fix
    }

    #[test]
    fn a_lack_of_room_is_reported_until_a_retry_gets_some() {
        let copying = Record::example().with(|record| record.status.phase = Phase::Creating);
        let pending = copying.with(|record| (record.status.phase, record.status.allocation) = (Phase::Pending, None));
        let refused = pending.with(|record| record.fail(&ModelError::Waiting("room".into())));
        assert_eq!(advice_during_a_retry(pending).as_deref(), Some(MAKE_ROOM));
        assert_eq!(advice_during_a_retry(refused).as_deref(), Some(MAKE_ROOM));
        assert_eq!(advice_during_a_retry(copying).as_deref(), Some("run this again in a moment"));
    }
}
