//! Turns outcomes into gRPC replies.

use std::time::Instant;

use tonic::{Code, Response, Status};

use super::wire;
use crate::{
    metrics,
    model::{
        error::Result,
        failure::{Fault, Reason},
        health::Condition,
        node::node_topology,
        record::Record,
    },
};

pub type Reply<T> = std::result::Result<Response<T>, Status>;

/// gRPC sends the message in a header, and clients drop a reply whose headers are too large.
const MAX_MESSAGE_CHARS: usize = 1500;

/// Awaits a call's outcome, turns it into a reply, and records it in the log and the metrics. Only the call, its
/// subject and its error are logged, since a request can hold secrets.
pub async fn reply<T>(call: &'static str, subject: &str, outcome: impl Future<Output = Result<T, Fault>>) -> Reply<T> {
    let start = Instant::now();
    let outcome = outcome.await.map(Response::new).map_err(|fault| status(&fault));
    metrics::observe_call(call, outcome.as_ref().map_or_else(Status::code, |_| Code::Ok), start.elapsed());
    let subject = &subject[..subject.floor_char_boundary(200)];
    // Until a volume or snapshot is made, it has only a name.
    let (volume, name) = if call.starts_with("Create") { (None, Some(subject)) } else { (Some(subject), None) };
    match &outcome {
        Ok(_) => tracing::debug!(call, volume, name, "ok"),
        Err(status) => tracing::warn!(call, volume, name, code = ?status.code(), "{}", status.message()),
    }
    outcome
}

pub fn status(fault: &Fault) -> Status {
    let code = match fault.reason {
        Reason::Invalid => Code::InvalidArgument,
        Reason::NotFound => Code::NotFound,
        Reason::AlreadyExists => Code::AlreadyExists,
        Reason::OutOfRange => Code::OutOfRange,
        Reason::Exhausted => Code::ResourceExhausted,
        Reason::Refused => Code::FailedPrecondition,
        Reason::Busy => Code::Aborted,
        Reason::Unavailable => Code::Unavailable,
        Reason::Internal => Code::Internal,
    };
    Status::new(code, fault.message.chars().take(MAX_MESSAGE_CHARS).collect::<String>())
}

pub fn volume(record: &Record) -> wire::Volume {
    wire::Volume {
        capacity_bytes: record.size().signed(),
        volume_id: record.id().to_string(),
        volume_context: record.placement.storage.context(),
        content_source: content_source(record),
        accessible_topology: record
            .has_node_affinity()
            .then(|| wire::Topology { segments: node_topology(&record.placement.node) })
            .into_iter()
            .collect(),
    }
}

fn content_source(record: &Record) -> Option<wire::VolumeContentSource> {
    use wire::volume_content_source::{SnapshotSource, Type, VolumeSource};

    let source = if record.identity.source.as_ref()?.is_snapshot() {
        Type::Snapshot(SnapshotSource { snapshot_id: record.source_handle()? })
    } else {
        Type::Volume(VolumeSource { volume_id: record.source_handle()? })
    };
    Some(wire::VolumeContentSource { r#type: Some(source) })
}

pub fn snapshot(record: &Record) -> wire::Snapshot {
    wire::Snapshot {
        size_bytes: record.size().signed(),
        snapshot_id: record.handle(),
        source_volume_id: record.identity.source.clone().map(String::from).unwrap_or_default(),
        creation_time: record.status.cut_at.map(|seconds| prost_types::Timestamp { seconds, nanos: 0 }),
        ready_to_use: record.is_ready(),
        group_snapshot_id: record.identity.group.as_ref().map(|group| group.id.clone()).unwrap_or_default(),
    }
}

pub fn condition(condition: Condition) -> wire::VolumeCondition {
    wire::VolumeCondition {
        abnormal: condition.is_some(),
        message: condition.unwrap_or_else(|| "no fault is known".into()),
    }
}
