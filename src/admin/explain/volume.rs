//! What a claim's record, its node and its mounts say.

use super::facts::Facts;
use crate::{
    admin::rows::state_of,
    kube::crds::mirrors::Condition,
    model::{
        diagnosis::Findings,
        id::VolumeId,
        record::{Record, desired::State},
    },
};

const NEARLY_FULL: u8 = 95;

impl Facts {
    pub(super) fn judge_volume(&self, findings: &mut Findings) {
        if let Some(journal) = &self.journal {
            let (spec, claim) = (&journal.spec, &self.claim.reference);
            let text = format!("it is being moved to node {}, and is at the step {:?}", spec.to, spec.step);
            findings.notice(
                "move",
                text,
                format!("if that command has ended, run `cistern move {claim} --to {}` again", spec.to),
            );
        }
        if let Some(status) = self.relationship.as_ref().and_then(|relationship| relationship.status.as_ref()) {
            let state = status.state.map(|state| format!("{state:?}").to_lowercase()).unwrap_or_default();
            match &status.message {
                Some(message) if matches!(status.state, Some(Condition::Failed | Condition::Invalid)) => {
                    findings.error("mirror", message, "correct its MirrorRelationship");
                }
                Some(message) => {
                    findings.notice("mirror", format!("it is {state}: {message}"), "it is tried again by itself");
                }
                None => findings.sound("mirror", format!("it is {state}")),
            }
        }
        match (&self.record, self.handle.as_deref()) {
            (Some(record), _) => self.judge_record(record, findings),
            (None, Some("")) => findings.notice("volume", "it is not Cistern's", "`cistern adopt` can take it over"),
            (None, Some(id)) if VolumeId::parse(id).is_some() => {
                findings.fault(format!("volume {id}"), "it has no record", "run `cistern recover`");
            }
            (None, _) => {}
        }
    }

    fn judge_record(&self, record: &Record, findings: &mut Findings) {
        let (subject, node) = (format!("volume {}", record.id()), &record.placement.node);
        let needs_its_node = record.id().is_local() || record.needs_agent();
        if let Some(why) = self.absence_of_agent(node).filter(|_| needs_its_node) {
            return findings.fault(subject, why, self.how_to_revive(node));
        }
        if self.is_ignored {
            // An export that does not answer keeps its agent from even beginning.
            let (cause, fix) = if record.id().is_local() {
                ("", self.how_to_revive(node))
            } else {
                (
                    ", or cannot mount the export",
                    format!("{}; if so, {}", self.advice_on("mount"), self.how_to_revive(node)),
                )
            };
            return findings.fault(subject, format!("the agent on node {node} does not answer{cause}"), fix);
        }
        let mut failure = record.status.failure.as_ref().map(|fault| fault.message.clone());
        if let Some(why) = failure.take_if(|_| record.is_usable()) {
            findings.notice(&subject, format!("its last change was turned down: {why}"), "it works as it did before");
        }
        if let Some(why) =
            failure.or_else(|| record.obstacle().map(String::from)).or_else(|| self.inventory.health()(record))
        {
            return findings.error(subject, &why, &self.advice_on(&why));
        }
        let place = record.pool().map(|pool| format!(", in pool {pool} on node {node}")).unwrap_or_default();
        let text = format!("it is {}{place}", state_of(record));
        if record.desired.state == State::Provisional && record.is_usable() {
            findings.notice(&subject, text, "if that lasts, check the cistern-controller pods");
        } else {
            findings.sound(&subject, text);
        }
        let used = self.inventory.node(node).and_then(|node| node.report.used.get(&record.id().to_string()));
        if let Some(percent) = used.filter(|percent| **percent >= NEARLY_FULL) {
            findings.fault(
                subject,
                format!("its filesystem is {percent}% full"),
                "raise the claim's request; it grows while in use",
            );
        }
    }
}
