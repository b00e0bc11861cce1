//! A shared volume's `status`, and the transitions that the controller makes in it.
//!
//! Doc comments on the schema's types and fields become its descriptions.

use k8s_openapi::jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::sync_report::Report;

const MAX_TEXT_CHARS: usize = 1000;

// Absent fields are written as null, so that a merge patch clears them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// Pending, Preparing, Ready, Error or Terminating.
    #[schemars(with = "String")]
    pub phase: Phase,
    pub message: Option<String>,
    pub observed_generation: Option<i64>,
    pub nfs_server_address: Option<String>,
    pub service_name: Option<String>,
    /// The claim, in Cistern's namespace, that holds the data.
    pub persistent_volume_claim_name: Option<String>,
    pub persistent_volume_name: Option<String>,
    #[schemars(extend("format" = "date-time"))]
    pub last_sync_time: Option<String>,
    #[schemars(extend("format" = "date-time"))]
    pub last_sync_success_time: Option<String>,
    /// What the volume holds.
    pub last_sync_revision: Option<String>,
    pub last_sync_error: Option<String>,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    Preparing,
    Ready,
    Error,
    Terminating,
    /// Also any phase of a newer Cistern. The rest of such a status must still be read, since it names the storage.
    #[default]
    #[serde(other)]
    Pending,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    #[serde(default)]
    reason: String,
    #[serde(default)]
    message: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(extend("format" = "date-time"))]
    last_transition_time: String,
}

impl Status {
    pub fn enter(&mut self, phase: Phase, message: Option<String>) {
        self.phase = phase;
        self.message = message.map(|message| shortened(&message));
        self.set_condition("Ready", phase == Phase::Ready, &format!("{phase:?}"), self.message.clone());
    }

    /// Notes the PersistentVolume that holds the data. A different one holds no synced revision yet.
    pub fn note_volume(&mut self, name: Option<&str>) {
        if self.persistent_volume_name.as_deref() != name {
            self.persistent_volume_name = name.map(String::from);
            self.last_sync_revision = None;
        }
    }

    pub fn note_server(&mut self, is_ready: bool) {
        self.set_condition("ServerReady", is_ready, if is_ready { "Serving" } else { "Starting" }, None);
    }

    pub fn note_report(&mut self, Report { ended_at, outcome, warning }: &Report) {
        self.last_sync_time = Timestamp::from_second(*ended_at).ok().map(|time| time.to_string());
        match outcome {
            Ok(revision) => {
                self.last_sync_revision = Some(shortened(revision));
                self.last_sync_error = None;
                self.last_sync_success_time.clone_from(&self.last_sync_time);
                let reason = if warning.is_some() { "CleanUpFailed" } else { "Succeeded" };
                self.set_condition("Synced", true, reason, warning.as_deref().map(shortened));
            }
            Err(error) => self.note_sync_failure(error),
        }
    }

    pub fn note_sync_failure(&mut self, error: &str) {
        self.last_sync_error = Some(shortened(error));
        self.set_condition("Synced", false, "Failed", self.last_sync_error.clone());
    }

    /// What the last sync could not clean up, although it succeeded.
    pub fn sync_warning(&self) -> Option<&str> {
        self.conditions
            .iter()
            .find(|condition| condition.reason == "CleanUpFailed")
            .map(|condition| condition.message.as_str())
    }

    pub fn note_no_source(&mut self) {
        self.last_sync_error = None;
        self.conditions.retain(|condition| condition.kind != "Synced");
    }

    fn set_condition(&mut self, kind: &str, is_true: bool, reason: &str, message: Option<String>) {
        let (status, now) = (if is_true { "True" } else { "False" }, Timestamp::now().strftime("%FT%TZ").to_string());
        let old = self.conditions.iter().find(|old| old.kind == kind && old.status == status);
        let last_transition_time = old.map_or(now, |old| old.last_transition_time.clone());
        let (kind, status, reason) = (kind.to_owned(), status.into(), reason.into());
        self.conditions.retain(|old| old.kind != kind);
        self.conditions.push(Condition {
            kind,
            status,
            reason,
            message: message.unwrap_or_default(),
            last_transition_time,
        });
        self.conditions.sort_by(|a, b| a.kind.cmp(&b.kind));
    }
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_others_have_written_hides_nothing_and_can_be_written_back() {
        let stored =
            serde_json::json!({"phase": "Later", "serviceName": "sv", "conditions": [{"type": "A", "status": "True"}]});
        let status = Status::deserialize(stored).unwrap();
        assert_eq!((status.phase, status.service_name.as_deref()), (Phase::Pending, Some("sv")));
        assert_eq!(serde_json::json!(status)["conditions"][0].get("lastTransitionTime"), None);
    }
}
