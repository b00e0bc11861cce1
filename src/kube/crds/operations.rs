//! The resources of operations, which the controller carries out. Each is a request, and the journal of its steps.

use kube::{CustomResource, Resource, ResourceExt, core::object::HasStatus};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    kube::object::{ObjectKind, is_terminating},
    model::{claim::ClaimRef, id::VolumeId, record::identity::Identity, size::Bytes},
};

pub const FORMAT_VERSION: u32 = 1;
pub const DEFAULT_TIMEOUT_SECONDS: i64 = 120;
/// The annotation that cancels an operation, as its deletion does too.
pub const CANCEL: &str = "cistern.dev/cancel";
const MAX_LOG_LINES: usize = 32;

pub trait Operation:
    ObjectKind + Resource<DynamicType = ()> + HasStatus<Status = OperationStatus> + Send + Sync + 'static
{
    /// The step that is next.
    fn step_name(&self) -> String;

    fn phase(&self) -> Phase {
        self.status().map(|status| status.phase).unwrap_or_default()
    }

    fn is_cancelled(&self) -> bool {
        self.annotations().contains_key(CANCEL) || is_terminating(self.meta())
    }

    /// Deleting an operation by hand must not strand a fenced volume.
    fn finalizer() -> String {
        format!("cistern.dev/{}", Self::kind(&()).to_lowercase())
    }

    fn how_to_list() -> String {
        format!("`kubectl get {}`", Self::plural(&()))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct OperationStatus {
    pub phase: Phase,
    /// What holds up the current step, or else the outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Why the controller's last try failed. It tries again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The latest steps, oldest first.
    pub log: Vec<String>,
    /// How many steps there have been.
    #[schemars(with = "i64")]
    pub logged: usize,
    /// The bytes that the current step has read, out of `total`.
    pub read: Bytes,
    pub total: Bytes,
    /// In Unix seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_at: Option<i64>,
}

/// Stopped: a move has given its source back, and keeps its copy until it is run again or cancelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Running,
    Stopped,
    Succeeded,
    Failed,
    Cancelled,
}

impl Phase {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Running | Self::Stopped)
    }
}

impl OperationStatus {
    /// Logs a step, unless it is the last one again.
    pub fn begin(&mut self, step: &str) {
        if self.log.last().is_none_or(|last| last != step) {
            self.log.push(step.into());
            self.log.drain(..self.log.len().saturating_sub(MAX_LOG_LINES));
            (self.logged, self.read, self.total, self.message) = (self.logged + 1, Bytes(0), Bytes(0), None);
        }
    }

    /// The lines that follow the first `count` of all that were ever logged.
    pub fn lines_after(&self, count: usize) -> &[String] {
        &self.log[self.log.len().saturating_sub(self.logged.saturating_sub(count))..]
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "cistern.dev", version = "v1alpha1", kind = "Adoption", category = "cistern")]
#[kube(status = "OperationStatus", doc = "A `cistern adopt`. It has the name of the PersistentVolume.")]
#[kube(printcolumn(name = "Next step", type_ = "string", json_path = ".spec.step"))]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[kube(printcolumn = r#"{"name": "Error", "type": "string", "jsonPath": ".status.error"}"#)]
#[serde(rename_all = "camelCase")]
pub struct AdoptionSpec {
    #[schemars(with = "i32")]
    pub format_version: u32,
    /// The PersistentVolume as it was, in JSON.
    pub original: String,
    /// The node that has the volume's LV.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// Cistern only mounts the storage, and never deletes it.
    pub mount_only: bool,
    pub step: AdoptionStep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum AdoptionStep {
    RemoveOldVolume,
    StopPods,
    TakeOverStorage,
    SaveNewVolume,
    RemoveOldResource,
    RollBack,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "cistern.dev", version = "v1alpha1", kind = "Move", category = "cistern")]
#[kube(status = "OperationStatus", doc = "The move of one claim. It has the name of the PersistentVolume.")]
#[kube(printcolumn(name = "Claim", type_ = "string", json_path = ".spec.claim"))]
#[kube(printcolumn = r#"{"name": "From", "type": "string", "jsonPath": ".spec.from"}"#)]
#[kube(printcolumn = r#"{"name": "To", "type": "string", "jsonPath": ".spec.to"}"#)]
#[kube(printcolumn = r#"{"name": "Next step", "type": "string", "jsonPath": ".spec.step"}"#)]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[kube(printcolumn = r#"{"name": "Error", "type": "string", "jsonPath": ".status.error"}"#)]
#[serde(rename_all = "camelCase")]
pub struct MoveSpec {
    #[schemars(with = "i32")]
    pub format_version: u32,
    /// The claim's namespace and name.
    pub claim: String,
    /// The PersistentVolume as it was, in JSON.
    pub original: String,
    pub source: VolumeId,
    pub copy: VolumeId,
    pub from: String,
    pub to: String,
    pub pool: String,
    pub step: MoveStep,
    /// When the source was fenced, in milliseconds since 1970.
    pub fenced_at: Option<i64>,
    /// The names of the claims that move together with this one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub companions: Vec<String>,
    /// The most bytes a second, while its pods run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bandwidth: Option<Bytes>,
    /// How long it may go without progress before it stops.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<i64>,
    /// The Drain that it is part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<String>,
}

/// From Switch on, there is no way back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum MoveStep {
    Abort,
    Unfence,
    Copy,
    Fence,
    LastChanges,
    Switch,
    RemoveSource,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "cistern.dev", version = "v1alpha1", kind = "Drain", category = "cistern")]
#[kube(status = "OperationStatus", doc = "Moves every local volume off a node.")]
#[kube(printcolumn(name = "Node", type_ = "string", json_path = ".spec.node"))]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[kube(printcolumn = r#"{"name": "Error", "type": "string", "jsonPath": ".status.error"}"#)]
#[serde(rename_all = "camelCase")]
pub struct DrainSpec {
    #[serde(default = "format_version")]
    #[schemars(with = "i32")]
    pub format_version: u32,
    #[schemars(length(max = 253), pattern(r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub node: String,
    /// The node that they go to. If absent, for each pod's volumes, the one with the most room.
    pub to: Option<String>,
    /// The pool that they go to. If absent, one of the same name.
    pub pool: Option<String>,
    /// The most bytes a second, while pods run.
    #[schemars(range(min = 1_048_576))]
    pub bandwidth: Option<Bytes>,
    /// How long each move may go without progress, or wait for a disruption budget.
    #[serde(default = "default_timeout")]
    #[schemars(range(min = 0))]
    pub timeout_seconds: i64,
}

fn format_version() -> u32 {
    FORMAT_VERSION
}

fn default_timeout() -> i64 {
    DEFAULT_TIMEOUT_SECONDS
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "cistern.dev", version = "v1alpha1", kind = "Revert", category = "cistern")]
#[kube(status = "OperationStatus", doc = "A `cistern revert`. It has the id of its first volume as its name.")]
#[kube(printcolumn(name = "Claim", type_ = "string", json_path = ".spec.members[0].claim.name"))]
#[kube(printcolumn = r#"{"name": "Next step", "type": "string", "jsonPath": ".spec.step"}"#)]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[kube(printcolumn = r#"{"name": "Error", "type": "string", "jsonPath": ".status.error"}"#)]
#[serde(rename_all = "camelCase")]
pub struct RevertSpec {
    #[schemars(with = "i32")]
    pub format_version: u32,
    /// The name of the snapshot, or of the group, that the volumes go back to.
    pub to: String,
    pub members: Vec<RevertMember>,
    /// The name of the group of snapshots that undoes the revert.
    pub undo: String,
    /// The claims' pods may be evicted.
    pub stop_pods: bool,
    /// How long it may go without progress before it is given up.
    pub timeout_seconds: i64,
    pub step: RevertStep,
    /// Why it is being given up.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RevertMember {
    pub claim: ClaimRef,
    pub volume: VolumeId,
    pub snapshot: VolumeId,
    /// The id to give the snapshot of the volume's present state.
    pub undo: VolumeId,
}

/// A revert that is given up goes to Release if nothing has been overwritten, and else to GoBack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RevertStep {
    Stop,
    Snapshot,
    Overwrite,
    GoBack,
    Close,
    Release,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "cistern.dev", version = "v1alpha1", kind = "Failover", category = "cistern")]
#[kube(
    status = "OperationStatus",
    doc = "Gives one claim its mirror's volume. It has the name of the PersistentVolume."
)]
#[kube(printcolumn(name = "Claim", type_ = "string", json_path = ".spec.claim"))]
#[kube(printcolumn = r#"{"name": "Next step", "type": "string", "jsonPath": ".spec.step"}"#)]
#[kube(printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#)]
#[kube(printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#)]
#[kube(printcolumn = r#"{"name": "Error", "type": "string", "jsonPath": ".status.error"}"#)]
#[serde(rename_all = "camelCase")]
pub struct FailoverSpec {
    #[schemars(with = "i32")]
    pub format_version: u32,
    /// The claim's namespace and name.
    pub claim: String,
    /// The node that is lost.
    pub node: String,
    /// The name of the mirror's MirrorRelationship.
    pub relationship: String,
    pub source: FailoverEnd,
    pub mirror: FailoverEnd,
    pub step: FailoverStep,
}

/// One of the two volumes, as it was.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FailoverEnd {
    pub identity: Identity,
    /// Its PersistentVolume, in JSON.
    pub original: String,
}

/// From Withdraw on, there is no way back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum FailoverStep {
    Promote,
    Withdraw,
    Exchange,
    SaveVolumes,
    RemovePods,
}

impl Operation for Move {
    fn step_name(&self) -> String {
        format!("{:?}", self.spec.step)
    }

    /// One that Cistern 0.1.0 left has no status. It is finished only if pods are waiting for that.
    fn phase(&self) -> Phase {
        let written = match (&self.status, self.spec.step) {
            (Some(status), _) => status.phase,
            (None, MoveStep::Copy) => Phase::Stopped,
            (None, _) => Phase::Running,
        };
        // A run that has missed the cancellation may stop the move, but the next one gives it up.
        if written == Phase::Stopped && self.is_cancelled() { Phase::Running } else { written }
    }
}

impl Operation for Drain {
    fn step_name(&self) -> String {
        String::new()
    }
}

impl Operation for Adoption {
    fn step_name(&self) -> String {
        format!("{:?}", self.spec.step)
    }
}

impl Operation for Revert {
    fn step_name(&self) -> String {
        format!("{:?}", self.spec.step)
    }
}

impl Operation for Failover {
    fn step_name(&self) -> String {
        format!("{:?}", self.spec.step)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_move_that_stops_just_after_it_is_cancelled_still_runs() {
        let id = format!("local1-{}-{}", "a".repeat(32), "b".repeat(16));
        let spec = json!({
            "formatVersion": 1, "claim": "a/b", "original": "{}", "source": id, "copy": id,
            "from": "a", "to": "b", "pool": "p", "step": "Copy",
        });
        let phase = |written: &str, metadata: &Value| {
            let object = json!({"metadata": metadata, "spec": spec, "status": {"phase": written}});
            serde_json::from_value::<Move>(object).unwrap().phase()
        };
        assert_eq!(phase("Stopped", &json!({})), Phase::Stopped);
        for cancelled in
            [json!({"annotations": {CANCEL: "true"}}), json!({"deletionTimestamp": "2026-01-01T00:00:00Z"})]
        {
            assert_eq!(phase("Stopped", &cancelled), Phase::Running);
            assert_eq!(phase("Succeeded", &cancelled), Phase::Succeeded);
        }
    }

    #[test]
    fn a_follower_gets_each_line_once_however_long_the_log_grows() {
        let mut status = OperationStatus::default();
        for line in (0..100).flat_map(|line| [line, line]) {
            status.begin(&line.to_string());
        }
        assert_eq!(status.lines_after(98), ["98", "99"]);
        assert_eq!((status.lines_after(100).len(), status.lines_after(0).len()), (0, MAX_LOG_LINES));
    }
}
